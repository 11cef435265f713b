"""The likelihood of candidates, from vLLM."""

from typing import Any

from promptflow_icl.errors import ContextOverflow, LMError
from promptflow_icl.lm import loop, overflow
from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.providers import Vllm
from promptflow_icl.lm.responses import Rejected
from promptflow_icl.lm.sender import Sender
from promptflow_icl.types import Completion, Prompt, Reply, Request, Usage

# The most that vLLM takes in one request.
_MAX_LOGPROBS, _MAX_NAMED_TOKENS, _MAX_PROMPTS = 20, 128, 1024
# An echo gives a likelihood for every token of every prompt, and a reply's size is limited.
_ECHOED_TOKENS = 2**18


async def score(sender: Sender, request: Request) -> Reply:
    model = sender.model
    unable = f"{model.endpoint.url} cannot score candidates"
    if not isinstance(model, Vllm):
        raise LMError(f"{unable}: it gives no likelihoods of a prompt. Use vLLM or an hf: model.")

    async def tokens(prompt: Prompt) -> list[int]:
        reply = await model.tokenize(sender.prompt_fields(Request(prompt=prompt)), queue=True)
        if "tokens" not in reply:
            raise LMError(f"{unable} without /tokenize. Let that route through.")
        return list(reply["tokens"])

    prompts = (request.prompt, *extended(request.prompt, request.candidates))
    own, *wholes = await loop.gather(map(tokens, prompts))
    shared = shared_length(own, wholes)
    try:
        if len(wholes) <= _MAX_NAMED_TOKENS and all(len(w) == shared + 1 for w in wholes):
            logprobs, usage = await _next_token(model, wholes)
        else:
            logprobs, usage = await _echoed(model, wholes, shared)
    except Rejected as error:
        raise (ContextOverflow(str(error)) if overflow.says_too_long(error) else error) from None
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise LMError(f"{model.endpoint.url} did not give the likelihoods asked for.") from error
    scored = zip(request.candidates, logprobs, strict=True)
    return Reply(tuple(Completion(text, logprobs=own) for text, own in scored), usage)


async def _next_token(
    model: Vllm, wholes: list[list[int]]
) -> tuple[list[tuple[float, ...]], Usage]:
    """One-token labels take one pass, which the prefix cache covers. An echo skips that cache."""
    ids = [whole[-1] for whole in wholes]
    body = {"model": model.name, "prompt": wholes[0][:-1], "max_tokens": 1, "temperature": 0}
    body |= {"logprobs": min(len(ids), _MAX_LOGPROBS), "logprob_token_ids": ids}
    body |= {"return_tokens_as_token_ids": True}
    reply = await model.endpoint.json(*model.route(body), queue=True)
    [found] = reply["choices"][0]["logprobs"]["top_logprobs"]
    if any(f"token_id:{id_}" not in found for id_ in ids):  # An older vLLM ignores the field.
        logprobs, usage = await _echoed(model, wholes, len(wholes[0]) - 1)
        return logprobs, usage + _usage(reply)
    return [(float(found[f"token_id:{id_}"]),) for id_ in ids], _usage(reply)


async def _echoed(
    model: Vllm, wholes: list[list[int]], shared: int
) -> tuple[list[tuple[float, ...]], Usage]:
    logprobs, usage = [], Usage()
    size = min(_MAX_PROMPTS, _ECHOED_TOKENS // max(map(len, wholes)) or 1)
    for start in range(0, len(wholes), size):
        batch = wholes[start : start + size]
        body = {"model": model.name, "prompt": batch, "echo": True, "max_tokens": 0, "logprobs": 0}
        reply = await model.endpoint.json(*model.route(body), queue=True)
        choices = sorted(reply["choices"], key=lambda choice: choice["index"])
        for whole, choice in zip(batch, choices, strict=True):
            own = choice["logprobs"]["token_logprobs"]
            logprobs.append(tuple(float(own[at]) for at in range(shared, len(whole))))
        usage += _usage(reply)
    return logprobs, usage


def _usage(reply: dict[str, Any]) -> Usage:
    return Usage(int(reply["usage"]["prompt_tokens"]), 0, 1)

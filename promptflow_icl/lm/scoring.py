"""The likelihood of candidates, from vLLM."""

import asyncio
from collections.abc import Callable
from typing import Any

from promptflow_icl.errors import LMError
from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.served import Served
from promptflow_icl.types import Completion, Prompt, Reply, Request, Usage

# The most that vLLM takes in one request.
_MAX_LOGPROBS, _MAX_NAMED_TOKENS, _MAX_PROMPTS = 20, 128, 1024


async def score(
    served: Served, request: Request, fields: Callable[[Prompt], dict[str, Any]]
) -> Reply:
    """`fields` gives a prompt as the arguments of /tokenize."""

    async def tokens(prompt: Prompt) -> list[int]:
        reply = await served.tokenize(fields(prompt))
        if reply is None or "tokens" not in reply:
            raise LMError(f"Ranking needs vLLM's /tokenize, which {served.endpoint.url} lacks.")
        return list(reply["tokens"])

    prompts = (request.prompt, *extended(request.prompt, request.candidates))
    own, *wholes = await asyncio.gather(*map(tokens, prompts))
    shared = shared_length(own, wholes)
    try:
        if len(wholes) <= _MAX_NAMED_TOKENS and all(len(w) == shared + 1 for w in wholes):
            logprobs, usage = await _next_token(served, wholes)
        else:
            logprobs, usage = await _echoed(served, wholes, shared)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise LMError(f"{served.endpoint.url} did not give the likelihoods asked for.") from error
    scored = zip(request.candidates, logprobs, strict=True)
    return Reply(tuple(Completion(text, logprobs=own) for text, own in scored), usage)


async def _next_token(
    served: Served, wholes: list[list[int]]
) -> tuple[list[tuple[float, ...]], Usage]:
    """One-token labels take one pass, which the prefix cache covers. An echo skips that cache."""
    ids = [whole[-1] for whole in wholes]
    body = {"model": served.name, "prompt": wholes[0][:-1], "max_tokens": 1, "temperature": 0}
    body |= {"logprobs": min(len(ids), _MAX_LOGPROBS), "logprob_token_ids": ids}
    body |= {"return_tokens_as_token_ids": True}
    reply = await served.endpoint.json("/v1/completions", body)
    [found] = reply["choices"][0]["logprobs"]["top_logprobs"]
    if any(f"token_id:{id_}" not in found for id_ in ids):  # An older vLLM ignores the field.
        logprobs, usage = await _echoed(served, wholes, len(wholes[0]) - 1)
        return logprobs, usage + _usage(reply)
    return [(float(found[f"token_id:{id_}"]),) for id_ in ids], _usage(reply)


async def _echoed(
    served: Served, wholes: list[list[int]], shared: int
) -> tuple[list[tuple[float, ...]], Usage]:
    logprobs, usage = [], Usage()
    for start in range(0, len(wholes), _MAX_PROMPTS):
        batch = wholes[start : start + _MAX_PROMPTS]
        body = {"model": served.name, "prompt": batch, "echo": True, "max_tokens": 0, "logprobs": 0}
        reply = await served.endpoint.json("/v1/completions", body)
        choices = sorted(reply["choices"], key=lambda choice: choice["index"])
        for whole, choice in zip(batch, choices, strict=True):
            own = choice["logprobs"]["token_logprobs"]
            logprobs.append(tuple(float(own[at]) for at in range(shared, len(whole))))
        usage += _usage(reply)
    return logprobs, usage


def _usage(reply: dict[str, Any]) -> Usage:
    return Usage(int(reply["usage"]["prompt_tokens"]), 0, 1)

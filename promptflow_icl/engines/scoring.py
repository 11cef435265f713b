"""The two requests that do not sample: the likelihood of candidates, and beam search."""

from collections.abc import Callable

import torch

from promptflow_icl.engines.model import Model
from promptflow_icl.errors import ContextOverflow, LMError
from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.quiet import quietly
from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.types import Completion, Prompt, Request, Usage


def split_candidates(
    model: Model, request: Request, tokens: list[int]
) -> tuple[list[int], list[list[int]]]:
    """The tokens that are read once for all the candidates, and those that are scored for each."""
    words = model.vocabulary
    if model.network.seq2seq:
        if words.speller:
            words.speller.check(" ".join(request.candidates))
        return tokens, [words.encode(Prompt(text), False) for text in request.candidates]
    wholes = [words.encode(p, False) for p in extended(request.prompt, request.candidates)]
    if (longest := max(map(len, wholes))) > (context := model.info.context or longest):
        raise ContextOverflow(
            f"A candidate takes the prompt to {longest:,} tokens, and {model.info.name} "
            f"takes {context:,}."
        )
    shared = shared_length(tokens, wholes)
    if not all(whole[shared:] for whole in wholes):
        raise LMError(
            "A candidate needs a prompt before it, since a first token has no likelihood."
        )
    return wholes[0][:shared], [whole[shared:] for whole in wholes]


@quietly()  # generate() remarks on each setting of the model's that it overrides.
def search_beams(
    model: Model, request: Request, tokens: list[int], room: int, wanted: Callable[[], bool]
) -> tuple[Completion, Usage]:
    words, network = model.vocabulary, model.network
    start, tail = (1, []) if network.seq2seq else (len(tokens), tokens[-10:])

    def transcript(written: list[int]) -> Transcript:
        own = Transcript(request.stop, None, False)
        own.update(words.decode([token for token in written if token not in words.ends], tail))
        return own

    def stopped(rows: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        ended = [not wanted() or transcript(row[start:]).stopped for row in rows.tolist()]
        return network.passes.tensor(ended)

    prompt = network.passes.tensor([tokens])
    [best] = network.module.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        num_beams=request.beams,
        max_new_tokens=min(request.max_tokens, room),
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=words.ends,
        pad_token_id=words.ends[0],
        stopping_criteria=[stopped],
    ).tolist()
    written = best[start:]
    completion = transcript(written).finish(written[-1] not in words.ends)
    return completion, Usage(len(tokens), len(written) * request.beams, 1)

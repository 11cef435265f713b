"""The peer of the embedded engine: transformers in float32, one call at a time, with no cache."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
import transformers

from promptflow_icl.engines.vocabulary import Vocabulary
from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.types import Completion, ModelInfo, Prompt, Reply, Request, Usage


class PlainLM:
    """It reads the engine's tokens and draws the engine's random numbers, so answers compare."""

    def __init__(self, info: ModelInfo) -> None:
        self.info = info
        auto = "AutoModelForSeq2SeqLM" if info.mode == "seq2seq" else "AutoModelForCausalLM"
        self.model = getattr(transformers, auto).from_pretrained(info.name, dtype="float32")
        tokenizer = transformers.AutoTokenizer.from_pretrained(info.name)
        self.words = Vocabulary(tokenizer, self.model, info)

    def count_tokens(self, prompt: Prompt, /) -> int:
        return len(self.words.encode(prompt, False))

    def submit(self, request: Request, _: Callable[[str], None] | None = None, /) -> Future[Reply]:
        tokens = self.words.encode(request.prompt, False)
        with torch.inference_mode():
            found = (self._score if request.candidates else self._generate)(request, tokens)
        reply: Future[Reply] = Future()
        reply.set_result(Reply(tuple(found), Usage(len(tokens), 0, 1)))
        return reply

    def _score(self, request: Request, tokens: list[int]) -> list[Completion]:
        wholes = [self.words.encode(p, False) for p in extended(request.prompt, request.candidates)]
        shared, passes, found = shared_length(tokens, wholes), {}, []
        for text, whole in zip(request.candidates, wholes, strict=True):
            # Labels of one token share a pass.
            if (read := tuple(whole[:-1])) not in passes:
                output = self.model(torch.tensor([read]), logits_to_keep=len(whole) - shared)
                passes[read] = output.logits[0].log_softmax(-1)
            logprobs = passes[read][range(len(whole) - shared), whole[shared:]]
            found.append(Completion(text, logprobs=tuple(logprobs.tolist())))
        return found

    def _generate(self, request: Request, tokens: list[int]) -> list[Completion]:
        start, words = 1 if self.info.mode == "seq2seq" else len(tokens), self.words
        randoms = [np.random.default_rng((request.seed + n) % 2**64) for n in range(request.n)]

        def transcript(row: list[int]) -> Transcript:
            own = Transcript(request.stop)
            own.update(words.decode([token for token in row[start:] if token not in words.ends]))
            return own

        def noisy(_: Any, scores: Any) -> Any:
            noise = np.array([random.gumbel(size=scores.shape[1]) for random in randoms])
            return scores + request.temperature * torch.from_numpy(noise)

        def stopped(rows: Any, *_: object, **__: object) -> Any:
            return torch.tensor([transcript(row).stopped for row in rows.tolist()])

        prompts = torch.tensor([tokens] * request.n)
        rows = self.model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=False,
            max_new_tokens=request.max_tokens,
            logits_processor=[noisy] if request.temperature else [],
            stopping_criteria=[stopped],
            pad_token_id=words.ends[0],
        ).tolist()
        found = [transcript(row).finish(cut=row[-1] not in words.ends) for row in rows]
        if speller := words.speller:
            return [Completion(speller.restore(c.text, str(request.prompt)), c.cut) for c in found]
        return found

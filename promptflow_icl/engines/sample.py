"""One sample as it is written: drawing its tokens, under its constraint, until it ends."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from promptflow_icl.engines.grammar import Grammars, Guide
from promptflow_icl.engines.model import Model
from promptflow_icl.engines.worker import Job
from promptflow_icl.errors import LMError
from promptflow_icl.lm.transcript import THINKING_ROOM, Transcript, opens_thought
from promptflow_icl.lm.turns import is_continued
from promptflow_icl.types import Completion, Reply, Request, Usage

# Enough of a prompt's end to hold an opening tag and the space after it.
_TAIL_TOKENS = 10


@dataclass
class Task:
    """A request that is ready for the worker."""

    request: Request
    on_text: Callable[[str], None] | None
    tokens: list[int]
    # Tokens that the context has left for a sample.
    room: int
    timeout: float | None
    # Whether a thought comes first, before any constraint.
    thinks: bool = False
    # Whether `tokens` end with a thought's opening tag of our own.
    prefilled: bool = False
    # The tokens of each candidate, which follow `tokens`.
    candidates: list[list[int]] = field(default_factory=list)
    matcher: Any = None
    # The request's choices, by the spelling that the model can write.
    choices: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warning: str | None = None
    started: float = 0.0
    # For each sample, None until it ends.
    completions: list[Completion | None] = field(default_factory=list)
    written: int = 0


def is_wanted(job: Job[Task, Reply]) -> bool:
    """False once the job is cancelled or done. One that is past its deadline fails here."""
    timeout = job.item.timeout
    if timeout is not None and time.monotonic() > job.item.started + timeout:
        job.fail(LMError(f"The model timed out at the deadline of {timeout:g} s. Raise timeout=."))
    return not job.future.done()


class Sample:
    """One row of a batch. Its randomness is its own, so its batch does not change it."""

    def __init__(
        self, model: Model, grammars: Grammars, job: Job[Task, Reply], number: int
    ) -> None:
        task, request = job.item, job.item.request
        self._job, self._number, self._words = job, number, model.vocabulary
        self._random = np.random.default_rng((request.seed + number) % 2**64)
        self._temperature, self._top_k, self._top_p = request.temperature, 0, 1.0
        # Greedy thinking loops, so a model that thinks is sampled as its makers advise.
        if task.thinks and (advice := model.network.module.generation_config).do_sample:
            self._temperature = request.temperature or advice.temperature or 1.0
            self._top_k, self._top_p = advice.top_k or 0, advice.top_p or 1.0

        self._guide = task.matcher and Guide(grammars, task.matcher)
        # Where in `_tokens` the constraint begins. None while it waits for a thought to end.
        self._guided_from = 0 if self._guide and not task.thinks else None
        self._tail = [] if model.network.seq2seq else task.tokens[-_TAIL_TOKENS:]
        new_turn = model.info.mode == "chat" and not is_continued(request.prompt)
        opened = task.thinks and opens_thought(self._words.decode(self._tail))
        self._on_text = task.on_text if number == 0 else None
        # Text that may yet be respelled is given once, at the end.
        live = None if self._words.speller else self._on_text
        self._transcript = Transcript(
            request.stop, live, opened, new_turn and not self._guide, prefilled=task.prefilled
        )
        self._thought_tokens = 0
        self._start = model.network.start
        self._tokens: list[int] = []

    @property
    def last(self) -> int:
        """The token to feed the model next."""
        token = self._tokens[-1] if self._tokens else self._start
        return token if token < self._words.size else self._words.unknown or 0

    def advance(self, logits: Any) -> bool:
        """Draw a token. False when the sample needs no more."""
        try:
            if is_wanted(self._job):
                self._extend(self._draw(logits))
        except Exception as error:  # One caller's constraint or callback must not fail the rest.
            self._job.fail(error)
        return self._job.item.completions[self._number] is None and not self._job.future.done()

    def _draw(self, logits: Any) -> int:
        if np.isnan(logits[0]):
            raise LMError('The model overflowed in 16 bits. Connect with precision="float32".')
        scores = logits if self._guided_from is None else self._guide.mask(logits)
        if self._temperature > 0:
            if self._top_k or self._top_p < 1:
                scores = _likeliest(scores, self._temperature, self._top_k, self._top_p)
            # The largest of the scores plus Gumbel noise is a draw from their softmax.
            scores = scores + self._temperature * self._random.gumbel(size=len(scores))
        return int(scores.argmax())

    def _extend(self, token: int) -> None:
        task, transcript, tokens = self._job.item, self._transcript, self._tokens
        tokens.append(token)
        if token in self._words.ends:
            return self._finish(cut=False)
        free = tokens[: self._guided_from]
        text = self._words.decode(free, self._tail) if free else ""
        if guided := self._guided_from is not None:
            self._guide.take(token)
            text += self._guide.decode(tokens[self._guided_from :])
        transcript.update(text)
        if transcript.thinking:
            self._thought_tokens = min(len(tokens) + 1, THINKING_ROOM)
        elif self._guide and not guided:
            self._guided_from = len(tokens)
        if transcript.stopped or (guided and self._guide.done):
            return self._finish(cut=False)
        room = min(task.request.max_tokens + self._thought_tokens, task.room)
        if transcript.looped or len(tokens) >= room:
            return self._finish(cut=True)
        return None

    def _finish(self, cut: bool) -> None:
        task = self._job.item
        completion = self._transcript.finish(cut)
        if speller := self._words.speller:
            text = speller.respell(completion.text, task.request, task.choices)
            completion = replace(completion, text=text)
            if self._on_text and completion.text:
                self._on_text(completion.text)
        task.completions[self._number] = completion
        task.written += len(self._tokens)
        done = tuple(filter(None, task.completions))
        if len(done) == len(task.completions):
            usage = Usage(len(task.tokens), task.written, 1)
            self._job.finish(Reply(done * (task.request.n // len(done)), usage, notes=task.notes))


def _likeliest(scores: Any, temperature: float, top_k: int, top_p: float) -> Any:
    """The scores, with those outside the top k and the top p of the probability taken out."""
    best = np.sort(scores)[::-1][: top_k or None]
    chances = np.exp((best - best[0]) / temperature).cumsum()
    least = best[min(np.searchsorted(chances, top_p * chances[-1]), len(best) - 1)]
    return np.where(scores >= least, scores, -np.inf)

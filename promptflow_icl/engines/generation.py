"""Generation: the samples of many requests, decoded together."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from promptflow_icl.engines.batches import Prefill
from promptflow_icl.engines.grammar import Grammars, Guide
from promptflow_icl.engines.model import Model
from promptflow_icl.engines.scoring import search_beams, split_candidates
from promptflow_icl.engines.tree import families
from promptflow_icl.engines.worker import Job
from promptflow_icl.errors import ContextOverflow, LMError
from promptflow_icl.lm.transcript import THINK, THINKING_ROOM, Transcript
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
    # The tokens of each candidate, which follow `tokens`.
    rests: list[list[int]] = field(default_factory=list)
    matcher: Any = None
    # The request's choices, by the spelling that the model can write.
    choices: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warning: str | None = None
    started: float = 0.0
    samples: list["_Sample"] = field(default_factory=list)


class Generator:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.grammars = Grammars(model.vocabulary)

    def prepare(
        self,
        request: Request,
        on_text: Callable[[str], None] | None,
        thinking: bool,
        timeout: float | None,
    ) -> Task:
        """Check and tokenize a request. Any thread may call this."""
        info, words, constraint = self.model.info, self.model.vocabulary, request.constraint
        # A constraint holds from the first token, which leaves no place for a thought.
        direct = constraint or request.candidates
        tokens = words.encode(request.prompt, False if direct else thinking)
        context = info.context or 2**31
        room = context if info.mode == "seq2seq" else context - len(tokens)
        if len(tokens) > context or room < 1:
            raise ContextOverflow(
                f"The prompt has {len(tokens):,} tokens, and {info.name} takes {context:,}."
            )
        task = Task(request, on_text, tokens, room, timeout)
        if request.candidates:
            task.tokens, task.rests = split_candidates(self.model, request, tokens)
        if speller := words.speller:
            task.warning = speller.check(request.prompt.essential)
            task.notes = speller.notes(str(request.prompt))
            if constraint and constraint.choice:
                task.choices = speller.spell_choices(constraint.choice)
                constraint = replace(constraint, choice=tuple(task.choices))
        if constraint:
            task.matcher = self.grammars.compile(constraint)
        return task

    def run(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        """Finish or fail every job, each as soon as its own samples end."""
        try:
            with torch.inference_mode():
                self._score([job for job in jobs if job.item.rests])
                self._generate([job for job in jobs if not job.item.rests])
        except (RuntimeError, MemoryError) as error:  # Mostly, out of memory.
            raise LMError(f"{self.model.info.name} failed: {error}") from error

    def _score(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        network = self.model.network
        groups = [[number] for number in range(len(jobs))]
        if network.branches:
            groups = families([job.item.tokens + job.item.rests[0] for job in jobs])
        for group in ([jobs[number] for number in numbers] for numbers in groups):
            for job in group:
                job.item.started = time.monotonic()
            pairs = [(job.item.tokens, rest) for job in group for rest in job.item.rests]
            scored = network.likelihoods(pairs, functools.partial(_any_wanted, group))
            logprobs = iter(scored or ())
            for job in group if scored else ():
                task = job.item
                own = [
                    Completion(text, logprobs=next(logprobs)) for text in task.request.candidates
                ]
                usage = Usage(len(task.tokens) + sum(map(len, task.rests)), 0, 1)
                job.finish(Reply(tuple(own), usage, notes=task.notes))

    def _generate(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        network = self.model.network
        budget = network.batch_bytes()
        rows: list[tuple[_Sample, Prefill]] = []
        for job in jobs:
            task, request = job.item, job.item.request
            task.started = time.monotonic()
            if request.beams > 1:
                self._search(job)
                continue
            wanted = functools.partial(_wanted, job)
            if not wanted() or not (read := network.read(task.tokens, wanted)):
                continue
            count = request.n if request.temperature > 0 else 1
            task.samples = [_Sample(self, job, number) for number in range(count)]
            for sample in task.samples:
                if read.logits is None or sample.advance(read.logits):
                    if rows and not network.fits([*(own for _, own in rows), read], budget):
                        self._decode(rows)
                    rows.append((sample, read))
        if rows:
            self._decode(rows)

    def _search(self, job: Job[Task, Reply]) -> None:
        task, wanted = job.item, functools.partial(_wanted, job)
        best, usage = search_beams(self.model, task.request, task.tokens, task.room, wanted)
        if speller := self.model.vocabulary.speller:
            best = replace(best, text=speller.respell(best.text, task.request, task.choices))
        job.finish(Reply((best,), usage, notes=task.notes))

    def _decode(self, rows: list[tuple["_Sample", Prefill]]) -> None:
        batch = self.model.network.batch([prefill for _, prefill in rows])
        samples = [sample for sample, _ in rows]
        rows.clear()  # The batch has its own copy of the states.
        while samples:
            logits = batch.step([sample.last for sample in samples])
            for row in reversed(range(len(samples))):
                if not samples[row].advance(logits[row]):
                    batch.drop(row)
                    samples[row] = samples[-1]
                    samples.pop()


class _Sample:
    """One row of a batch. Its randomness is its own, so its batch does not change it."""

    def __init__(self, generator: Generator, job: Job[Task, Reply], number: int) -> None:
        task = job.item
        self._job = job
        self._words = generator.model.vocabulary
        self._random = np.random.default_rng((task.request.seed + number) % 2**64)
        self._guide = task.matcher and Guide(generator.grammars, task.matcher)
        self._tail = [] if generator.model.network.seq2seq else task.tokens[-_TAIL_TOKENS:]
        chat = generator.model.info.mode == "chat" and not self._guide
        opened = chat and self._words.decode(self._tail).rstrip().endswith(THINK)
        self._on_text = task.on_text if number == 0 else None
        # Text that may yet be respelled is given once, at the end.
        live = None if self._words.speller else self._on_text
        self._transcript = Transcript(task.request.stop, live, opened)
        self._thought = 0
        self._start = generator.model.network.start
        self.tokens: list[int] = []
        self.completion: Completion | None = None

    @property
    def last(self) -> int:
        """The token to feed the model next."""
        token = self.tokens[-1] if self.tokens else self._start
        return token if token < self._words.size else self._words.unknown or 0

    def advance(self, logits: Any) -> bool:
        """Draw a token. False when the sample needs no more."""
        try:
            if _wanted(self._job):
                self._extend(self._draw(logits))
        except Exception as error:  # One caller's constraint or callback must not fail the rest.
            self._job.fail(error)
        return self.completion is None and not self._job.future.done()

    def _draw(self, logits: Any) -> int:
        scores = self._guide.mask(logits) if self._guide else logits
        if (temperature := self._job.item.request.temperature) > 0:
            # The largest of the scores plus Gumbel noise is a draw from their softmax.
            scores = scores + temperature * self._random.gumbel(size=len(scores))
        return int(scores.argmax())

    def _extend(self, token: int) -> None:
        task, guide, transcript = self._job.item, self._guide, self._transcript
        self.tokens.append(token)
        if token in self._words.ends:
            return self._finish(cut=False)
        if guide:
            guide.take(token)
        tokens = self.tokens
        transcript.update(guide.decode(tokens) if guide else self._words.decode(tokens, self._tail))
        if transcript.thinking:
            self._thought = min(len(tokens) + 1, THINKING_ROOM)
        if transcript.stopped or (guide and guide.done):
            return self._finish(cut=False)
        if len(tokens) >= min(task.request.max_tokens + self._thought, task.room):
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
        self.completion = completion
        done = tuple(sample.completion for sample in task.samples if sample.completion)
        if len(done) == len(task.samples):
            usage = Usage(len(task.tokens), sum(len(sample.tokens) for sample in task.samples), 1)
            self._job.finish(Reply(done * (task.request.n // len(done)), usage, notes=task.notes))


def _wanted(job: Job[Task, Reply]) -> bool:
    timeout = job.item.timeout
    if timeout is not None and time.monotonic() > job.item.started + timeout:
        job.fail(LMError(f"The model timed out at the deadline of {timeout:g} s. Raise timeout=."))
    return not job.future.done()


def _any_wanted(jobs: Sequence[Job[Task, Reply]]) -> bool:
    return sum(map(_wanted, jobs)) > 0  # Each is asked, so that each ends at its deadline.

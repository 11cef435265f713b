"""Generation: the samples of many requests, decoded together."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from promptflow_icl.engines.batches import Prefill
from promptflow_icl.engines.grammar import Grammars
from promptflow_icl.engines.hardware import without_cudnn_attention
from promptflow_icl.engines.model import Model
from promptflow_icl.engines.sample import Sample, Task, is_wanted
from promptflow_icl.engines.scoring import search_beams, split_candidates
from promptflow_icl.engines.tree import families
from promptflow_icl.engines.worker import Job
from promptflow_icl.errors import ContextOverflow, LMError
from promptflow_icl.lm.turns import can_open_thought, is_continued
from promptflow_icl.types import Completion, Reply, Request, Usage


class Generator:
    def __init__(self, model: Model, thinking: bool) -> None:
        self.model, self._thinking = model, thinking
        self.info = replace(model.info, thinks=model.vocabulary.thinks(thinking))
        self._grammars = Grammars(model.vocabulary)

    def prepare(
        self, request: Request, on_text: Callable[[str], None] | None, timeout: float | None
    ) -> Task:
        """Check and tokenize a request. Any thread may call this."""
        info, words, constraint = self.info, self.model.vocabulary, request.constraint
        if request.tools:
            raise LMError(f"hf:{info.name} makes no tool calls of its own. Use a server.")
        # A candidate, or the rest of a turn, follows the prompt at once.
        thinks = info.thinks and not (request.candidates or is_continued(request.prompt))
        tokens = words.encode(request.prompt, thinks and self._thinking)
        may_open = thinks and can_open_thought(request)
        # A constraint waits for a thought, so it would never hold a model that skipped one.
        prefills = may_open and (constraint or words.may_skip_thought(request.prompt))
        opening = words.opening_thought(request.prompt, self._thinking) if prefills else []
        tokens += opening
        context = info.context or 2**31
        room = context if info.mode == "seq2seq" else context - len(tokens)
        if len(tokens) > context or room < 1:
            raise ContextOverflow(
                f"The prompt has {len(tokens):,} tokens, and {info.name} takes {context:,}."
            )
        task = Task(request, on_text, tokens, room, timeout, thinks, prefilled=bool(opening))
        if request.candidates:
            task.tokens, task.candidates = split_candidates(self.model, request, tokens)
        if speller := words.speller:
            task.warning = speller.check(request.prompt.essential)
            task.notes = speller.notes(str(request.prompt))
            if constraint and constraint.choice:
                task.choices = speller.spell_choices(constraint.choice)
                constraint = replace(constraint, choice=tuple(task.choices))
        if constraint:
            task.matcher = self._grammars.compile(constraint, after_thought=thinks)
        return task

    def run(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        """Finish or fail every job, each as soon as its own samples end."""
        try:
            with torch.inference_mode(), without_cudnn_attention(torch):
                self._score([job for job in jobs if job.item.candidates])
                self._generate([job for job in jobs if not job.item.candidates])
        except (RuntimeError, MemoryError) as error:  # Mostly, out of memory.
            raise LMError(f"{self.model.info.name} failed: {error}") from error

    def _score(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        network = self.model.network
        groups = [[number] for number in range(len(jobs))]
        if network.decodes_trees:
            groups = families([job.item.tokens + job.item.candidates[0] for job in jobs])
        for group in ([jobs[number] for number in numbers] for numbers in groups):
            for job in group:
                job.item.started = time.monotonic()
            pairs = [(job.item.tokens, rest) for job in group for rest in job.item.candidates]
            scored = network.likelihoods(pairs, functools.partial(_any_wanted, group))
            logprobs = iter(scored or ())
            for job in group if scored else ():
                task = job.item
                own = [
                    Completion(text, logprobs=next(logprobs)) for text in task.request.candidates
                ]
                usage = Usage(len(task.tokens) + sum(map(len, task.candidates)), 0, 1)
                job.finish(Reply(tuple(own), usage, notes=task.notes))

    def _generate(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        network = self.model.network
        budget = network.batch_bytes()
        rows: list[tuple[Sample, Prefill]] = []
        for job in jobs:
            task, request = job.item, job.item.request
            task.started = time.monotonic()
            if request.beams > 1:
                self._search(job)
                continue
            wanted = functools.partial(is_wanted, job)
            if not wanted() or not (read := network.read(task.tokens, wanted)):
                continue
            count = request.n if request.temperature > 0 else 1
            task.completions = [None] * count
            for sample in (Sample(self.model, self._grammars, job, n) for n in range(count)):
                if read.logits is None or sample.advance(read.logits):
                    if rows and not network.fits([*(own for _, own in rows), read], budget):
                        self._decode(rows)
                    rows.append((sample, read))
        if rows:
            self._decode(rows)

    def _search(self, job: Job[Task, Reply]) -> None:
        task, wanted = job.item, functools.partial(is_wanted, job)
        best, usage = search_beams(self.model, task.request, task.tokens, task.room, wanted)
        if speller := self.model.vocabulary.speller:
            best = replace(best, text=speller.respell(best.text, task.request, task.choices))
        job.finish(Reply((best,), usage, notes=task.notes))

    def _decode(self, rows: list[tuple[Sample, Prefill]]) -> None:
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


def _any_wanted(jobs: Sequence[Job[Task, Reply]]) -> bool:
    return sum(map(is_wanted, jobs)) > 0  # Each is asked, so that each ends at its deadline.

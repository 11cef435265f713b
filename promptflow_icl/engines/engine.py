"""The embedded model as its callers see it."""

from __future__ import annotations

import hashlib
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Literal

from promptflow_icl.engines.hardware import import_torch
from promptflow_icl.engines.worker import Job, Worker, compute
from promptflow_icl.errors import Error, LMUnavailable, needs_extra
from promptflow_icl.lm.backend import Backend, Precision
from promptflow_icl.lm.turns import thinking_switch
from promptflow_icl.types import ModelInfo, Prompt, Reply, Request

if TYPE_CHECKING:
    from promptflow_icl.engines.generation import Generator
    from promptflow_icl.engines.residual import ResidualStream
    from promptflow_icl.engines.sample import Task


class EmbeddedLM(Backend):
    """Loads its model at first use. Callers tokenize; one worker thread runs the network."""

    def __init__(
        self,
        spec: str,
        device: str | None = None,
        mode: Literal["chat", "completion"] | None = None,
        thinking: bool = False,
        concurrency: int = 32,
        timeout: float | None = None,
        precision: Precision | None = None,
    ) -> None:
        self._precision = precision
        self._name = spec.partition(":")[2]
        self._concurrency = concurrency
        self._device = device
        self._mode = mode
        self._thinking = thinking
        self._timeout = timeout
        self._generator: Generator | None = None
        self._worker: Worker[Task, Reply] = Worker(self._handle, concurrency)
        self._loading = threading.Lock()
        self._closed = False
        self._warned = False

    def __repr__(self) -> str:
        return f"<model hf:{self._name}>"

    @property
    def info(self) -> ModelInfo:
        return self._loaded().info

    @property
    def provider(self) -> str:
        return "transformers"

    @property
    def concurrency(self) -> int:
        return self._concurrency

    def identify(self) -> Future[str]:
        model = self._loaded().model
        facts = repr((model.version, model.info, self.options))
        done: Future[str] = Future()
        done.set_result(hashlib.sha256(facts.encode()).hexdigest())
        return done

    @property
    def options(self) -> Mapping[str, Any]:
        switch = thinking_switch(True) if self._thinking else {}
        return {**switch, "precision": self._loaded().model.precision}

    def count_tokens(self, prompt: Prompt, /) -> int:
        return len(self._loaded().model.vocabulary.encode(prompt, self._thinking))

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        try:
            task = self._loaded().prepare(request, on_text, self._timeout)
        except Error as error:
            failed: Future[Reply] = Future()
            failed.set_exception(error)
            return failed
        if task.warning and not self._warned:
            self._warned = True
            warnings.warn(task.warning, stacklevel=2)
        return self._worker.submit(task)

    def residual_stream(self) -> ResidualStream:
        model = self._loaded().model
        from promptflow_icl.engines.residual import ResidualStream

        return ResidualStream(model)

    def close(self) -> None:
        self._closed = True
        self._generator = None

    def _handle(self, jobs: Sequence[Job[Task, Reply]]) -> None:
        self._loaded().run(jobs)

    def _loaded(self) -> Generator:
        if generator := self._generator:
            return generator
        if self._closed:
            raise LMUnavailable(f"The model {self._name} was closed. Connect again.")
        with self._loading:
            if self._generator is None:
                with compute, needs_extra("An hf: model"):
                    import_torch("An hf: model")
                    from promptflow_icl.engines.generation import Generator
                    from promptflow_icl.engines.model import load

                    model = load(self._name, self._device, self._mode, self._precision)
                    self._generator = Generator(model, self._thinking)
            return self._generator

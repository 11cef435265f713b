"""What `connect` gives: a language model that can be closed."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Literal, Self, TypeAlias, get_args

from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import LM, Request

Precision: TypeAlias = Literal["float32", "mixed", "bfloat16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

# Requests that a server has in flight, unless `concurrency=` says otherwise.
CONCURRENCY = 64

# Set in a run over many inputs, which waits for a server that restarts. A lone call does not.
patient = ContextVar("patient", default=False)


class Backend(LM):
    """The `LM` protocol, and a context manager."""

    reopen: Callable[[], "Backend"] | None = None

    # The requests that it can usefully work on at once.
    concurrency: int = CONCURRENCY

    @property
    def provider(self) -> str:
        """Who runs the model: "vllm", "llama.cpp", "ollama", "openai" or "transformers"."""
        return "openai"

    def forget(self, request: Request, /) -> None:
        """The reply to this request could not be read, so no cache may give it again."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray connects for itself."""
        if self.reopen is None:
            raise DefinitionError("Ray's workers share one server: run `vllm serve`, give its URL.")
        return self.reopen, ()

    @property
    @abstractmethod
    def identity(self) -> str:
        """Everything but the request that decides a reply. It holds no key."""

    @property
    def options(self) -> Mapping[str, Any]:
        """Those of the caller's options that change a reply."""
        return {}

    @abstractmethod
    def close(self) -> None:
        """Free the connections, process or memory. Later calls raise LMUnavailable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

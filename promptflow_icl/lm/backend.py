"""What `connect` gives: a language model that can be identified and closed."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any, Literal, Self, TypeAlias, get_args

from promptflow_icl.errors import DefinitionError
from promptflow_icl.types import LM, Request

Precision: TypeAlias = Literal["float32", "mixed", "bfloat16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

# Requests that a server has in flight, unless `concurrency=` says otherwise.
CONCURRENCY = 64

# Set in a run over many inputs, which waits for a server that restarts. A lone call does not.
wait_for_restart = ContextVar("wait_for_restart", default=False)


class Backend(LM):
    """The `LM` protocol, and a context manager."""

    reopen: Callable[[], "Backend"] | None = None
    # The server's URL, if the caller gave one.
    url = ""

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on Ray connects for itself."""
        if self.reopen is None:
            raise DefinitionError("Ray's workers share one server: run `vllm serve`, give its URL.")
        return self.reopen, ()

    @property
    def identity(self) -> str:
        """Everything but the request that decides a reply, as it is now. It holds no key or port.

        It changes when other weights stand under the same name.
        """
        return self.identify().result()

    @abstractmethod
    def identify(self) -> Future[str]:
        """`identity`, for a caller that must not block."""

    @property
    @abstractmethod
    def provider(self) -> str:
        """Who runs the model: "vllm", "llama.cpp", "ollama", "transformers", or else "openai"."""

    @property
    def concurrency(self) -> int:
        """How many calls at once keep the model busy."""
        return CONCURRENCY

    @property
    def options(self) -> Mapping[str, Any]:
        """Those of the caller's options that change a reply."""
        return {}

    def forget(self, request: Request, /) -> None:
        """The reply to this request could not be read, so no cache may give it again."""

    @abstractmethod
    def close(self) -> None:
        """Free the connections, process or memory. Later calls raise LMUnavailable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

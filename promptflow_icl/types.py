"""The values that pass between layers, and the protocols that the layers meet at."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Vectors: TypeAlias = "NDArray[np.float32]"


@dataclass(frozen=True)
class Example:
    """Arguments of a step or program, by name, with the output that is right for them."""

    inputs: Mapping[str, Any]
    output: Any = None
    rationale: str | None = None
    id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # The tool calls and results that led to the output.
    turns: tuple[Message, ...] = field(default=(), repr=False)

    def as_demonstration(self, signature: Any) -> Example:
        """The example for a step with this signature. A file's row matches its columns here."""
        return self


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A piece of text that a search can return."""

    id: str = ""
    title: str = ""
    text: str
    source: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    score: float = field(default=0.0, compare=False)

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" if self.title else self.text


class Notes(Passage):
    """What a strategy has worked out, in the shape of a passage."""


class Retriever(Protocol):
    """Anything that a search strategy can search."""

    def search(self, query: str, k: int, /) -> list[Passage]:
        """The k passages that best match the query, best first."""


class AsyncRetriever(Protocol):
    """The same, with `async def search`."""

    def search(self, query: str, k: int, /) -> Awaitable[list[Passage]]: ...


@runtime_checkable
class ChainRetriever(Protocol):
    """A retriever that can also follow a question from one passage to the next."""

    def search_chains(self, question: str, k: int, /) -> list[Passage]:
        """The k passages most likely to be among those that answer the question together."""


class Embedder(Protocol):
    """Maps texts to unit vectors, one row a text."""

    def embed_queries(self, texts: Sequence[str], /) -> Vectors: ...

    def embed_passages(self, texts: Sequence[str], /) -> Vectors: ...


@dataclass(frozen=True)
class Tool:
    """A function as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True)
class Thought:
    """What a model wrote for itself before its reply."""

    text: str


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is JSON text as the model wrote it, and may be invalid."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolResult:
    """What a tool gave for one call. It is a part of the user's next turn."""

    call_id: str
    text: str


Part: TypeAlias = Thought | ToolCall | ToolResult


@dataclass(frozen=True)
class Message:
    """One turn of a chat: its text, and any parts that are not text."""

    role: Literal["system", "user", "assistant"]
    content: str
    parts: tuple[Part, ...] = ()

    def as_text(self) -> str:
        """The text with its tool calls and results, for a reader."""
        lines = (
            f"{part.name}({part.arguments})" if isinstance(part, ToolCall) else part.text
            for part in self.parts
            if not isinstance(part, Thought)
        )
        return "\n".join(filter(None, [self.content, *lines])) if self.parts else self.content


@dataclass(frozen=True)
class Prompt:
    """What a model reads: turns for a chat model, or else one text to continue.

    A last turn by the assistant is continued, not answered.
    """

    text: str = ""
    messages: tuple[Message, ...] = ()
    # The caller's own words within the prompt. A model that cannot read them must say so.
    essential: str = ""
    # Whether a last turn by the assistant has ended, as when its ending is scored.
    closed: bool = False

    def __str__(self) -> str:
        return self.text or "\n\n".join(message.as_text() for message in self.messages)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """A notebook shows it as text."""
        printer.text(str(self))


@dataclass(frozen=True)
class Constraint:
    """A shape that decoding is held to. Exactly one field is set.

    A server that takes only JSON Schema gets a choice or a pattern as a JSON string, which its
    client unquotes.
    """

    choice: tuple[str, ...] | None = None
    regex: str | None = None
    json: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """One prompt, and how to sample from it."""

    prompt: Prompt
    max_tokens: int = 256
    temperature: float = 0.0
    n: int = 1
    # Sample i uses seed + i. Requests that must differ are given seeds far apart.
    seed: int = 0
    stop: tuple[str, ...] = ()
    constraint: Constraint | None = None
    # Above 1, the one sample is the best of that many beams.
    beams: int = 1
    # If given, nothing is generated: the reply has these texts, each with its `logprobs`.
    candidates: tuple[str, ...] = ()
    # Only for a model whose `info.calls_tools`.
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True)
class Usage:
    """What model calls cost."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    requests: int = 0

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.requests + other.requests,
        )


@dataclass(frozen=True)
class Completion:
    """One sample. `cut` is true when it ended at the token limit. `text` holds no thought."""

    text: str
    cut: bool = False
    logprobs: tuple[float, ...] = ()
    thought: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    # It was stopped for repeating itself, so more room would not help. `cut` is true too.
    looped: bool = False


@dataclass(frozen=True)
class Reply:
    """The n samples of a request. `notes` say what the back end had to change, for the trace."""

    completions: tuple[Completion, ...]
    usage: Usage = Usage()
    cached: bool = False
    notes: tuple[str, ...] = ()


Mode: TypeAlias = Literal["chat", "completion", "seq2seq"]


@dataclass(frozen=True)
class ModelInfo:
    """What must be known of a model to write its prompts."""

    name: str
    mode: Mode
    # Tokens for prompt and reply together; for seq2seq, for the prompt alone. None if unknown.
    context: int | None = None
    # Whether it can go on from an unfinished last turn by the assistant.
    continues: bool = True
    # Whether it takes `Request.tools`, and gives `Completion.tool_calls`.
    calls_tools: bool = False
    # Whether each sample begins with a thought. A constraint then starts after that.
    thinks: bool = False


class LM(Protocol):
    """A language model. Any thread may call it."""

    @property
    def info(self) -> ModelInfo:
        """The first use may contact the server or load the model."""

    def count_tokens(self, prompt: Prompt, /) -> int:
        """The length of the prompt as the model would read it."""

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        """Start a request. Cancelling the future stops it.

        `on_text` is given the first sample's text piece by piece, from another thread.
        """

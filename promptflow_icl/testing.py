"""A scripted model, for testing programs without one."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeAlias

from promptflow_icl.errors import LMError
from promptflow_icl.plain import digest
from promptflow_icl.types import (
    Completion,
    Mode,
    ModelInfo,
    Prompt,
    Reply,
    Request,
    ToolCall,
    Usage,
)

Scripted: TypeAlias = str | Completion | ToolCall | Exception


class FakeLM:
    """Gives scripted replies, and keeps the requests that it got. A token is a word.

    `replies` is one reply for every sample, a list that is used up sample by sample, a mapping
    from text in the prompt to the reply, or a function of the prompt's text. Of several keys,
    the one that ends latest in the prompt wins, so the question counts and not a demonstration.
    Asked to rank, it finds the candidate that equals its reply by far the likeliest.
    """

    def __init__(
        self,
        replies: Scripted | Sequence[Scripted] | Mapping[str, Scripted] | Callable[[str], Scripted],
        *,
        mode: Mode = "chat",
        context: int | None = None,
        calls_tools: bool = True,
        identity: str | None = None,
    ) -> None:
        self.info = ModelInfo("fake", mode, context, calls_tools=calls_tools)
        # A run resumes only on the same model. A list or a function may reply otherwise next time.
        is_fixed = isinstance(replies, str | Completion | Mapping)
        self.identity = identity or (f"fake {digest([mode, replies])}" if is_fixed else None)
        self.requests: list[Request] = []
        self._replies = replies
        self._used = 0
        self._lock = threading.Lock()

    @property
    def prompts(self) -> list[str]:
        return [str(request.prompt) for request in self.requests]

    def count_tokens(self, prompt: Prompt, /) -> int:
        return len(str(prompt).split())

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        self.requests.append(request)
        completions = tuple(self._next(str(request.prompt)) for _ in range(request.n))
        if request.candidates:
            completions = tuple(
                Completion(text, logprobs=(-0.1 if text == completions[0].text else -5.0,))
                for text in request.candidates
            )
        if on_text:
            for character in completions[0].text:
                on_text(character)
        written = sum(len(completion.text.split()) for completion in completions)
        future: Future[Reply] = Future()
        future.set_result(Reply(completions, Usage(self.count_tokens(request.prompt), written, 1)))
        return future

    def _next(self, prompt: str) -> Completion:
        replies = self._replies
        if isinstance(replies, str | Completion | ToolCall | Exception):
            reply = replies
        elif isinstance(replies, Mapping):
            ends = {
                key: (prompt.rfind(key) + len(key), len(key)) for key in replies if key in prompt
            }
            if not ends:
                raise LMError(f"FakeLM has no reply for a prompt that ends: {prompt[-200:]!r}")
            reply = replies[max(ends, key=ends.__getitem__)]
        elif callable(replies):
            reply = replies(prompt)
        else:
            with self._lock:
                number, self._used = self._used, self._used + 1
            if number >= len(replies):
                raise LMError(f"FakeLM has used up its {len(replies)} replies.")
            reply = replies[number]
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, ToolCall):
            return Completion("", tool_calls=(reply,))
        # As a real back end does, it sets a thought apart.
        reply = Completion(reply) if isinstance(reply, str) else reply
        if (
            reply.text.lstrip().startswith("<think>")
            or "</think>" in reply.text.split("<think>")[0]
        ):
            thought, _, text = reply.text.partition("</think>")
            return replace(
                reply, text=text.lstrip(), thought=thought.replace("<think>", "").strip()
            )
        return reply

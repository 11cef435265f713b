"""Reads the samples of one response, whole or streamed."""

import contextlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import httpx

from promptflow_icl.errors import LMError
from promptflow_icl.lm.endpoint import TRANSPORT_ERRORS
from promptflow_icl.lm.providers import Json, ServedModel
from promptflow_icl.lm.responses import MAX_BYTES, Garbled, parse_object, read_json, read_lines
from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.types import Completion, ToolCall, Usage

_CUT, _BROKEN_OFF = ("length", "repetition", "content_filter"), ("abort", "error")
# A stream spends this much on the frame of each token.
_EVENT_BYTES = 512


@dataclass
class _Sample:
    transcript: Transcript
    unread: str = ""
    ending: str = ""
    calls: dict[object, ToolCall] = field(default_factory=dict)

    def add_text(self, text: str) -> None:
        self.unread += text
        # Each update reads it all, so a long reply gets fewer, and the time is linear.
        if 100 * len(self.unread) > len(self.transcript.raw):
            self.flush()

    def add_call(self, call: Json) -> None:
        """A stream gives a call in pieces that share an index. Else it comes whole."""
        function, place = call.get("function") or {}, len(self.calls)
        key = call.get("index", place)
        if call.get("id") and key in self.calls and self.calls[key].id != call["id"]:
            key = call["id"]
        old = self.calls.get(key) or ToolCall(f"call{place:05}", "", "")
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        name = str(function.get("name") or old.name)
        self.calls[key] = ToolCall(str(call.get("id") or old.id), name, old.arguments + arguments)

    def flush(self) -> None:
        if self.unread:
            self.transcript.update(self.transcript.raw + self.unread)
            self.unread = ""

    def finish(self) -> Completion:
        self.flush()
        completion = self.transcript.finish(self.ending in _CUT)
        if self.ending == "repetition" and completion.cut:
            completion = replace(completion, looped=True)
        if not self.calls:
            return completion
        calls = (
            replace(call, arguments=self.transcript.replaced(call.arguments) or "{}")
            for call in self.calls.values()
        )
        return replace(completion, tool_calls=tuple(calls))


class Reader:
    """`start` gives the transcript of each of the `n` samples, by its index."""

    def __init__(
        self, model: ServedModel, start: Callable[[int], Transcript], n: int, max_tokens: int
    ) -> None:
        self._model, self._start, self._n = model, start, n
        self._max_bytes = MAX_BYTES + _EVENT_BYTES * n * max_tokens
        self._samples: dict[int, _Sample] = {}
        self._reported = (0, 0)
        self._pieces = 0
        self.closed_early = False

    @property
    def streamed(self) -> bool:
        """Whether the caller has been given any text, which cannot be taken back."""
        return any(sample.transcript.sent for sample in self._samples.values())

    @property
    def found_unopened(self) -> bool:
        return any(sample.transcript.found_unopened for sample in self._samples.values())

    @property
    def usage(self) -> Usage:
        """Where the server's count is missing or is one sample's, each piece counts as a token."""
        prompt, written = self._reported
        return Usage(prompt, written if written and self._n == 1 else max(written, self._pieces), 1)

    async def read(self, response: httpx.Response) -> list[Completion]:
        self._samples, self._reported, self._pieces = {}, (0, 0), 0
        kind = response.headers.get("content-type", "")
        try:
            if "event-stream" in kind or "ndjson" in kind:
                await self._read_stream(response)
            else:
                self._take(await read_json(response), whole=True)
            if not self._samples:
                raise Garbled("the reply holds no choices")
        except (*TRANSPORT_ERRORS, Garbled) as error:
            if not self.streamed:
                raise
            # A retry would give the caller the start of the text twice.
            endpoint = self._model.endpoint
            problem = f"{endpoint.url} broke off in mid-reply: {error}."
            raise LMError(endpoint.address.redact(problem)) from None
        return [self._samples[index].finish() for index in sorted(self._samples)]

    async def _read_stream(self, response: httpx.Response) -> None:
        done = False
        async with contextlib.aclosing(read_lines(response, self._max_bytes)) as batches:
            async for lines in batches:
                for line in lines:
                    # Server-sent events, or Ollama's lines of JSON.
                    event = line.removeprefix(b"data:").strip()
                    done = done or event == b"[DONE]"
                    if event and not done and line.startswith((b"data:", b"{")):
                        self._take(parse_object(event), whole=False)
                if not done and self._rest_is_unwanted():
                    self.closed_early = True
                    return  # Closing the response makes the server stop writing.
        if not (done or all(sample.ending for sample in self._samples.values())):
            raise Garbled("the stream ended early")

    def _rest_is_unwanted(self) -> bool:
        writing = [sample.transcript for sample in self._samples.values() if not sample.ending]
        begun = len(self._samples) >= self._n
        return begun and bool(writing) and all(t.stopped or t.looped for t in writing)

    def _take(self, event: Json, whole: bool) -> None:
        pieces = []
        try:
            event = self._model.as_openai(event)
            for place, choice in enumerate(event.get("choices") or ()):
                index = place if whole else int(choice.get("index") or 0)
                if index not in self._samples:
                    self._samples[index] = _Sample(self._start(index))
                sample, (text, thought, calls) = self._samples[index], _parts(choice)
                sample.ending = str(choice.get("finish_reason") or sample.ending)
                for call in calls:
                    sample.add_call(call)
                pieces.append((sample, text, thought))
            if usage := event.get("usage"):
                counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
                self._reported = (int(counts[0] or 0), int(counts[1] or 0))
        except (AttributeError, TypeError, ValueError):
            raise Garbled("the reply is not in the OpenAI format") from None
        # Apart from the above, as an error in the caller's `on_text` is not the server's.
        for sample, text, thought in pieces:
            if sample.ending in _BROKEN_OFF:  # As when vLLM shuts down.
                raise Garbled(f"the server ended the reply with '{sample.ending}'")
            self._pieces += not whole and bool(text or thought)
            if thought:
                sample.transcript.add_thought(thought)
            sample.add_text(text)


def _parts(choice: Json) -> tuple[str, str, list[Json]]:
    """The text, thought and tool calls of a choice."""
    message = choice.get("message") or choice.get("delta") or {}
    text = message.get("content") or choice.get("text") or ""
    if not isinstance(text, str):
        text = "".join(part.get("text", "") for part in text)
    thoughts = map(message.get, ("reasoning", "reasoning_content", "thinking"))
    return text, str(next(filter(None, thoughts), "")), message.get("tool_calls") or []

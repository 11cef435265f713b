"""Requests and replies as the OpenAI protocol spells them."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import httpx

from promptflow_icl.errors import LMError
from promptflow_icl.lm.endpoint import TRANSPORT_ERRORS, Endpoint, Garbled, parse_object, read_json
from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.plain import encodable
from promptflow_icl.types import END_THINK, THINK, Completion, Constraint, ToolCall, Usage

# A server turns these into control tokens wherever they stand, so a passage could end a turn.
_SPECIAL = re.compile(
    r"<[|｜][^\s<>]{1,40}>|<[^\s<>]{1,40}[|｜]>|<</?SYS>>"
    r"|</?(s|bos|eos|pad|unk|sep|cls|mask|sop|eop|think|tool_call|tool_response|seed:\w+)>"
    r"|<(start_of|end_of|extra_id|SPECIAL)_\w{1,20}>"
    r"|\[/?(INST|SYSTEM_PROMPT|THINK|AVAILABLE_TOOLS|TOOL_[A-Z]+|gMASK)\]|\[\|\w{1,20}\|\]"
)
_JOINER = "\u2060"
REJOINED = {f"<{_JOINER}": "<", f"[{_JOINER}": "["}

# A model's generation_config fills in whatever is left out.
NEUTRAL_SAMPLING = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
_CUT, _BROKEN_OFF = ("length", "repetition", "content_filter"), ("abort", "error")


def defuse(text: str) -> str:
    """Break each special token with an invisible character, which REJOINED takes out again."""
    if "<" in text or "[" in text:  # Far quicker than the pattern.
        text = _SPECIAL.sub(lambda found: found[0][0] + _JOINER + found[0][1:], text)
    return encodable(text)


def constraint_fields(constraint: Constraint | None, is_vllm: bool) -> dict[str, Any]:
    if constraint is None:
        return {}
    if constraint.json is None:
        shape = {"choice": constraint.choice} if constraint.choice else {"regex": constraint.regex}
        return {"structured_outputs": shape}
    if is_vllm:
        return {"structured_outputs": {"json": dict(constraint.json)}}
    schema = {"name": "output", "schema": dict(constraint.json)}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


class Reader:
    """Reads the samples of one response, whole or streamed."""

    def __init__(self, endpoint: Endpoint, start: Callable[[int], Transcript]) -> None:
        self._endpoint = endpoint
        self._start = start
        self._samples: dict[int, Transcript] = {}
        self._endings: dict[int, str] = {}
        self._unread: defaultdict[int, str] = defaultdict(str)
        self.usage = Usage(requests=1)
        self.thought = False
        # A thought ended that had no opening tag: the chat template must have written that.
        self.unopened = False

    @property
    def streamed(self) -> bool:
        return any(sample.sent for sample in self._samples.values())

    async def read(self, response: httpx.Response) -> list[Completion]:
        self._samples, self._endings, self._unread = {}, {}, defaultdict(str)
        self._calls: defaultdict[int, dict[int, ToolCall]] = defaultdict(dict)
        try:
            if "event-stream" in response.headers.get("content-type", ""):
                await self._read_events(response)
            else:
                self._take(await read_json(response), whole=True)
            if not self._samples:
                raise Garbled("the reply holds no choices")
        except (*TRANSPORT_ERRORS, Garbled) as error:
            if not self.streamed:
                raise
            # A retry would give the caller the start of the text twice.
            problem = f"{self._endpoint.url} broke off in mid-reply: {error}."
            raise LMError(self._endpoint.redact(problem)) from None
        for index in list(self._unread):
            self._update(index)
        return [
            replace(
                sample.finish(self._endings.get(index) in _CUT),
                tool_calls=tuple(self._calls[index].values()),
            )
            for index, sample in sorted(self._samples.items())
        ]

    async def _read_events(self, response: httpx.Response) -> None:
        # aiter_lines would also split at U+2028, which JSON leaves unescaped within a string.
        pending, done = b"", False
        async for data in response.aiter_bytes():
            *lines, pending = (pending + data).split(b"\n")
            for event in (line[5:].strip() for line in lines if line.startswith(b"data:")):
                if not (done := done or event == b"[DONE]"):
                    self._take(parse_object(event), whole=False)
        if not done and len(self._endings) < len(self._samples):
            raise Garbled("the stream ended early")

    def _take(self, reply: dict[str, Any], whole: bool) -> None:
        try:
            choices = reply.get("choices") or []
            pieces = [
                (place if whole else int(choice.get("index") or 0), *_parts(choice))
                for place, choice in enumerate(choices)
            ]
            for (index, *_), choice in zip(pieces, choices, strict=True):
                message = choice.get("message") or choice.get("delta") or {}
                for place, call in enumerate(message.get("tool_calls") or []):
                    calls, number = self._calls[index], place if whole else call.get("index", place)
                    old, new = calls.get(number, ToolCall("", "", "")), call.get("function") or {}
                    calls[number] = ToolCall(
                        call.get("id") or old.id,
                        new.get("name") or old.name,
                        old.arguments + (new.get("arguments") or ""),
                    )
            if usage := reply.get("usage"):
                counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"))
                self.usage = Usage(int(counts[0] or 0), int(counts[1] or 0), 1)
        except (AttributeError, TypeError, ValueError):
            raise Garbled("the reply is not in the OpenAI format") from None
        for index, text, reasoned, ending in pieces:
            if ending in _BROKEN_OFF:  # As when vLLM shuts down.
                raise Garbled(f"the server ended the reply with '{ending}'")
            if index not in self._samples:
                self._samples[index] = self._start(index)
            if reasoned:  # The server has set the thought apart.
                self._samples[index].opened, self.thought = False, True
                self._samples[index].thought += reasoned
            self._unread[index] += text
            # Each update reads it all, so a long reply gets fewer, and the time is linear.
            if 100 * len(self._unread[index]) > len(self._samples[index].raw):
                self._update(index)
            if ending:
                self._endings[index] = ending

    def _update(self, index: int) -> None:
        sample = self._samples[index]
        raw = sample.raw + self._unread.pop(index)
        if END_THINK in raw and THINK not in raw:
            self.unopened = True
            sample.opened = sample.opened or not sample.sent
        sample.update(raw)
        self.thought |= END_THINK in raw or raw.lstrip().startswith(THINK)


def _parts(choice: dict[str, Any]) -> tuple[str, str, str | None]:
    message = choice.get("message") or choice.get("delta") or {}
    text = message.get("content") or choice.get("text") or ""
    if not isinstance(text, str):
        text = "".join(part.get("text", "") for part in text)
    reasoned = message.get("reasoning") or message.get("reasoning_content") or ""
    return text, reasoned, choice.get("finish_reason")

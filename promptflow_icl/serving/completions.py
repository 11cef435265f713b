"""OpenAI's chat completions: what its clients send, and what they expect back."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response, StreamingResponse

from promptflow_icl.answer import Answer
from promptflow_icl.core.trace import Run
from promptflow_icl.errors import ParseError
from promptflow_icl.serving.failures import Failure, reported
from promptflow_icl.serving.service import Service
from promptflow_icl.template.render import show
from promptflow_icl.types import Message

# Without this header, nginx holds a stream back until it ends.
UNBUFFERED = {"x-accel-buffering": "no"}
# A tool's messages have no role here, and are left out.
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


class Part(BaseModel):
    type: str
    text: str | None = None


class Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content if part.text)
        return self.content or ""


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `model` and `temperature`, are ignored: the program decides those."""

    messages: list[Turn] = Field(examples=[[{"role": "user", "content": "How do I start?"}]])
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None

    def conversation(self) -> tuple[str, list[Message]]:
        """The question, and the history. An instruction counts even if it follows the question."""
        turns = [turn for turn in self.messages if turn.text or turn.role == "user"]
        asked = next((t for t in reversed(turns) if _ROLES.get(t.role) != "system"), None)
        if asked is None or asked.role != "user":
            raise Failure(400, "no_question", "The messages must end with one from the user.")
        if isinstance(asked.content, list) and any(part.text is None for part in asked.content):
            raise Failure(400, "not_text", "Only text can be read. Leave out images and files.")
        earlier = (turn for turn in turns if turn is not asked and turn.role in _ROLES)
        return asked.text, [Message(_ROLES[turn.role], turn.text) for turn in earlier]


async def complete(service: Service, request: ChatRequest, inputs: Mapping[str, Any]) -> Response:
    head = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if request.stream else "chat.completion",
        "created": int(time.time()),
        "model": service.step.name,
    }
    if not request.stream:
        text, extras, usage = _told(await service.start(inputs))
        choices = _choice("stop", message={"role": "assistant", "content": text})
        return JSONResponse(head | choices | usage | extras)
    updates = service.stream(inputs)
    # The status waits for the first text, so that an early failure is a plain HTTP error.
    first = await anext(updates)

    async def events(update: str | Run[Any]) -> AsyncIterator[str]:
        sent = ""
        yield _event(head | _choice(delta={"role": "assistant", "content": ""}))
        try:
            while isinstance(update, str):
                # A retry with more room writes the same start again.
                if update != sent and update.startswith(sent):
                    yield _event(head | _choice(delta={"content": update[len(sent) :]}))
                    sent = update
                update = await anext(updates)
            text, extras, usage = _told(update)
            if not text.startswith(sent.rstrip()):
                raise ParseError("the text that was streamed is not the start of the answer.")
        except Exception as error:
            yield _event(reported(error).body())
            return
        last = [_choice(delta={"content": text[len(sent) :]}), _choice("stop", delta={}) | extras]
        if request.stream_options and request.stream_options.include_usage:
            last.append({"choices": []} | usage)
        yield "".join(_event(head | chunk) for chunk in last) + "data: [DONE]\n\n"

    return StreamingResponse(events(first), media_type="text/event-stream", headers=UNBUFFERED)


def _told(run: Run[Any]) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """The message, the fields that only this server adds, and the usage."""
    names, cost = ("prompt_tokens", "completion_tokens", "total_tokens"), run.usage
    usage = {"usage": {name: getattr(cost, name) for name in names}}
    if isinstance(run.value, Answer):
        return str(run.value), run.value.to_json(), usage
    return show(run.value), {}, usage


def _choice(finish: str | None = None, **content: Mapping[str, str]) -> dict[str, Any]:
    return {"choices": [{"index": 0, **content, "finish_reason": finish}]}


def _event(data: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"

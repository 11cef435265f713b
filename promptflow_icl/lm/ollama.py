"""Ollama, through its own API.

Its OpenAI route cuts a long prompt in silence and ignores most sampling fields. /api/chat can be
told to refuse the prompt instead.
"""

import json
from collections.abc import Sequence
from typing import Any

from promptflow_icl.lm.profile import Profile
from promptflow_icl.lm.providers import Json, ServedModel, no_such_model, stated_count

# Options of the OpenAI format, under Ollama's names.
_OPTIONS = {
    **{name: name for name in ("temperature", "seed", "stop", "top_p", "top_k", "min_p")},
    **{name: name for name in ("presence_penalty", "frequency_penalty")},
    "max_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
}
_UNUSED = ("n", "stream_options", "continue_final_message", "add_generation_prompt")


class Ollama(ServedModel):
    provider = "ollama"
    constraint_styles = ("schema",)
    is_known = True
    _can_think = False

    def take_digests(self, digests: dict[str, str]) -> None:
        """From /api/tags, by name. A name with no tag means :latest, in any letter case."""
        spellings = (self.name.lower(), f"{self.name.lower()}:latest")
        self.name = next((name for name in digests if name.lower() in spellings), self.name)
        if self.name not in digests:
            raise no_such_model(self)
        self.weights = digests[self.name]

    async def read_details(self) -> None:
        # It does not state OLLAMA_NUM_PARALLEL, which is 1 by default and seldom above this.
        self.slots = 4

    async def stated_profile(self) -> Profile:
        shown = await self.endpoint.optional("/api/show", {"model": self.name})
        capabilities = shown.get("capabilities") or ()
        self._can_think = "thinking" in capabilities
        # The context depends on the machine, and is stated once a request has loaded the model.
        route = "/api/embed" if "embedding" in capabilities else "/api/generate"
        await self.endpoint.json(route, {"model": self.name, "stream": False})
        running = (await self.endpoint.optional("/api/ps")).get("models") or ()
        # A copy under another name shares the model that is loaded.
        own = [m for m in running if m.get("name") == self.name or m.get("digest") == self.weights]
        self.context = stated_count(*(model.get("context_length") for model in own))
        return Profile(
            context=self.context,
            max_samples=1,
            calls_tools="tools" in capabilities,
            thinking_switch=self._can_think,
        )

    async def render(self, prompt: Json) -> str | None:
        # A version that lacks the field writes one token instead, and shows nothing.
        path, body = self.route({"model": self.name, **prompt, "max_tokens": 1})
        reply = await self.endpoint.optional(path, body | {"_debug_render_only": True})
        return (reply.get("_debug_info") or {}).get("rendered_template") or None

    def thinking_fields(self, on: bool) -> Json:
        return {"think": on} if self._can_think else {}

    def route(self, body: Json) -> tuple[str, Json]:
        own = {name: body[name] for name in body if name not in (*_OPTIONS, *_UNUSED)}
        options = {_OPTIONS[name]: body[name] for name in body if name in _OPTIONS}
        own["options"] = options | own.get("options", {})
        if shape := own.pop("response_format", None):
            own["format"] = shape["json_schema"]["schema"] if "json_schema" in shape else "json"
        if effort := own.pop("reasoning_effort", None):
            own["think"] = effort != "none" and effort
        own = {"stream": False, "truncate": False, "shift": False} | own
        if "prompt" in own:
            return "/api/generate", own | {"raw": True}
        return "/api/chat", own | {"messages": _native_messages(own["messages"])}

    def as_openai(self, event: Json) -> Json:
        message = event.get("message") or {"content": event.get("response")}
        ending = event.get("done") and (event.get("done_reason") or "stop")
        counts = ("prompt_tokens", "prompt_eval_count"), ("completion_tokens", "eval_count")
        return {
            "choices": [{"message": message, "finish_reason": ending}],
            "usage": ending and {name: event.get(own) for name, own in counts},
        }

    async def embed(self, texts: Sequence[str]) -> list[Any]:
        body = {"model": self.name, "input": texts, "truncate": False}
        return list((await self.endpoint.json("/api/embed", body, queue=True))["embeddings"])


def _native_messages(messages: list[Json]) -> list[Json]:
    """A tool call's arguments are an object here, and its result names the tool."""
    names, native = {}, []
    for message in map(dict, messages):
        calls = []
        for call in message.pop("tool_calls", ()):
            names[call["id"]] = name = call["function"]["name"]
            arguments = json.loads(call["function"]["arguments"])
            calls.append({"id": call["id"], "function": {"name": name, "arguments": arguments}})
        if calls:
            message["tool_calls"] = calls
        if message["role"] == "tool":
            message["tool_name"] = names.get(message["tool_call_id"], "")
        native.append(message)
    return native

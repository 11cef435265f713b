"""Traces as OpenTelemetry spans, by its conventions for generative AI."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from promptflow_icl.core import scope
from promptflow_icl.core.trace import Exchange, Trace
from promptflow_icl.errors import needs_extra
from promptflow_icl.plain import plain


def instrument(tracer_provider: Any = None, *, content: bool = False, enabled: bool = True) -> None:
    """Emit a span for each step, strategy, search, tool call and model request from now on.

    Spans go to `tracer_provider`, or else to OpenTelemetry's global one. They hold prompts,
    replies, queries and tool arguments only with `content`.
    """
    if not enabled:
        scope.observer = nullcontext
        return
    with needs_extra("instrument", "otel"):
        from opentelemetry.trace import get_tracer
    tracer = get_tracer("promptflow_icl", tracer_provider=tracer_provider)
    scope.observer = functools.partial(_span, tracer, content)


@contextmanager
def _span(tracer: Any, content: bool, trace: Trace) -> Iterator[None]:
    name, attributes = _describe(trace, content)
    # An error's message may quote a reply, so only its type is recorded.
    with tracer.start_as_current_span(
        name, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield
            if content and trace.kind == "tool":
                span.set_attribute("gen_ai.tool.call.result", _json(trace.value))
        except Exception as error:
            _mark_failed(span, type(error).__name__)
            raise
        finally:
            for exchange in trace.exchanges:
                _request_span(tracer, exchange, content)


def _describe(trace: Trace, content: bool) -> tuple[str, dict[str, Any]]:
    common = {"icl.kind": trace.kind, "icl.path": trace.name}
    if trace.kind == "search":
        query = {"gen_ai.retrieval.query.text": trace.inputs["query"]} if content else {}
        own = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": trace.source}
        return f"retrieval {trace.source}", common | own | query
    if trace.kind == "tool":
        tool = trace.name.rpartition("/")[2]
        arguments = {"gen_ai.tool.call.arguments": trace.inputs["arguments"]} if content else {}
        own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
        return f"execute_tool {tool}", common | own | arguments
    return trace.name, common


def _request_span(tracer: Any, exchange: Exchange, content: bool) -> None:
    from opentelemetry.trace import SpanKind

    operation = "chat" if exchange.prompt.messages else "text_completion"
    attributes = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": exchange.provider or "unknown",
        "gen_ai.request.model": exchange.model,
        "gen_ai.usage.input_tokens": exchange.reply.usage.prompt_tokens,
        "gen_ai.usage.output_tokens": exchange.reply.usage.completion_tokens,
    }
    if content:
        shown = exchange.to_json()
        asked = shown.get("messages") or [{"role": "user", "content": shown["prompt"]}]
        written = [{"role": "assistant", "content": text} for text in shown["completions"]]
        attributes["gen_ai.input.messages"] = _messages(asked)
        attributes["gen_ai.output.messages"] = _messages(written)
    span = tracer.start_span(
        f"{operation} {exchange.model}",
        kind=SpanKind.CLIENT,
        attributes=attributes,
        start_time=int(exchange.started * 1e9),
    )
    if exchange.error:
        _mark_failed(span, exchange.error.partition(":")[0])
    span.end(int((exchange.started + exchange.seconds) * 1e9))


def _mark_failed(span: Any, error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _messages(turns: list[dict[str, str]]) -> str:
    return _json(
        [{"role": t["role"], "parts": [{"type": "text", "content": t["content"]}]} for t in turns]
    )


def _json(value: Any) -> str:
    return json.dumps(plain(value), ensure_ascii=False)

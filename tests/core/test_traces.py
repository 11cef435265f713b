import json
import pickle
from datetime import UTC, datetime

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import promptflow_icl as icl
from benchmarks.recipes import collector
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, ask, films, prompt_of, returning, run


def shape(trace):
    return [trace.name, *map(shape, trace.children)]


def test_each_node_of_a_stack_has_a_name_of_its_own():
    stack = icl.multihop(films())(icl.self_consistency(2)(icl.chain_of_thought()(answer)))
    result, _ = run(stack, ["Ridley Scott", "So. Answer: x", "So. Answer: x"], "Alien?")
    assert shape(result.trace) == [
        "answer",
        [
            "answer/multihop",
            ["answer/multihop/search"],
            ["answer/multihop/hop2"],
            ["answer/multihop/search"],
            ["answer/self_consistency", ["answer/model"]],
        ],
    ]


def test_json_has_the_model_the_inputs_the_start_and_each_search():
    before = datetime.now(UTC).replace(microsecond=0)
    result, _ = run(icl.retrieve(films(), k=1)(answer), "x", "Alien director?")
    root = json.loads(json.dumps(result.trace.to_json()))
    search, model = root["children"][0]["children"]
    assert root["inputs"] == {"question": "Alien director?"}
    assert before <= datetime.fromisoformat(root["started"]) <= datetime.now(UTC)
    assert (search["kind"], search["inputs"]["query"]) == ("search", "Alien director?")
    assert [passage["title"] for passage in search["ranked"]] == ["Alien", "Heat"]
    assert model["model"] == "fake"
    assert [turn["role"] for turn in model["exchanges"][0]["messages"]] == ["system", "user"]


def test_a_trace_and_its_demonstrations_keep_values_as_they_were():
    @icl.step
    def more(seen: list[str]) -> list[str]: ...

    @icl.program
    def collect(topic: str) -> int:
        seen = [topic]
        for _ in range(2):
            seen.append((new := more(seen)).pop())
            new.append("changed")
        return len(seen)

    with icl.using(FakeLM(['["b"]', '["c"]'])):
        compiled = icl.bootstrap(collect, [icl.Example({"topic": "a"}, 3)])
    demos = [(demo.inputs["seen"], demo.output) for demo in compiled.learned()["/more"].traced]
    assert demos == [(["a"], ["b"]), (["a", "b"], ["c"])]


@pytest.mark.parametrize("failure", [icl.LMError("refused"), "0"])
def test_an_error_carries_the_whole_trace_so_far(failure):
    number = returning(int)
    divide = icl.program(lambda question: len(ask(question)) / number(question))
    with pytest.raises((icl.LMError, ZeroDivisionError)) as caught:
        run(divide, ["first", failure])
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        first, second = error.trace.children
        assert (error.trace.name, first.value) == ("program", "first")
        assert "Why?" in str(second.exchanges[0].prompt)


def test_calls_that_share_an_error_each_get_their_own_trace():
    with icl.using(FakeLM(icl.LMError("down"))):
        errors = ask.map(["a", "b"], concurrency=1, return_exceptions=True)
    assert [error.trace.inputs["question"] for error in errors] == ["a", "b"]


def test_usage_is_split_by_model():
    (other := FakeLM("one two three")).info = icl.ModelInfo("other", "chat")
    second = returning(str, lm=other)
    result, _ = run(icl.program(lambda question: second(ask(question))), "one")
    written = {name: usage.completion_tokens for name, usage in result.usage_by_model.items()}
    assert written == {"fake": 1, "other": 3}


def test_a_notebook_shows_a_prompt_as_text():
    class Printer(list):
        text = list.append

    prompt_of(ask, "Why?")._repr_pretty_(printer := Printer(), False)
    assert printer == ["Answer briefly.\n\nQuestion: Why?\nAnswer:"]


def exported(work, **options):
    """What a collector on loopback receives from a real exporter."""
    with collector() as (url, spans):
        exporter = OTLPSpanExporter(f"{url}/v1/traces")
        (provider := TracerProvider()).add_span_processor(BatchSpanProcessor(exporter))
        icl.instrument(provider, **options)
        try:
            with provider.get_tracer("app").start_as_current_span("request"):
                work()
        finally:
            icl.instrument(enabled=False)
            provider.shutdown()
    return spans, b"".join(span.SerializeToString() for span in spans)


def lookup(name: str) -> str:
    return "private output"


@pytest.mark.parametrize("content", [False, True])
def test_an_exporter_gets_nested_spans_with_tokens_and_text_only_on_request(content):
    agent = icl.retrieve(films())(icl.react([lookup])(answer))
    replies = [icl.ToolCall("1", "lookup", '{"name": "private name"}'), "private reply"]
    spans, body = exported(lambda: run(agent, replies, "private Alien"), content=content)
    by_id = {span.span_id: span for span in spans}

    def lineage(span):
        return [*lineage(by_id[span.parent_span_id]), span.name] if span else []

    by_id[b""] = None
    last = [span for span in spans if span.name == "chat fake"][-1]
    below = ["answer", "answer/retrieve", "answer/react", "answer/model", "chat fake"]
    assert lineage(last) == ["request", *below]
    counts = {each.key: each.value.int_value for each in last.attributes}
    assert counts["gen_ai.usage.output_tokens"] == 2
    assert counts["gen_ai.usage.input_tokens"] > 10
    assert {"retrieval Shelf", "execute_tool lookup"} <= {span.name for span in spans}
    for text in (b"private Alien", b"private name", b"private output", b"private reply"):
        assert (text in body) == content


def test_a_failed_span_has_the_errors_type_and_not_its_words():
    def fail():
        with pytest.raises(icl.ParseError):
            run(returning(int), "private")

    _, body = exported(fail)
    assert b"ParseError" in body
    assert b"private" not in body

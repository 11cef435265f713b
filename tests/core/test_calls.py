import asyncio
import contextlib
import inspect
import io
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from rich.console import Console

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, ask, films, returning, run


def echo(prompt):
    return prompt.rsplit("Question: ", 1)[1].split("\n")[0].upper()


class Hanging(FakeLM):
    def __init__(self, expected=1):
        super().__init__("")
        self.futures, self.expected, self.busy = [], expected, threading.Event()

    def submit(self, request, on_text=None):
        self.futures.append(future := Future())
        if on_text:
            on_text("The first words")
        if len(self.futures) == self.expected:
            self.busy.set()
        return future

    def all_cancelled(self):
        done = threading.Semaphore(0)
        for future in self.futures:
            future.add_done_callback(lambda _: done.release())
        return all(done.acquire(timeout=30) for _ in self.futures)


def test_with_no_model_the_error_shows_the_three_specs(monkeypatch):
    monkeypatch.delenv("ICL_LM", raising=False)
    with pytest.raises(icl.LMError, match=r"(?s)http://.*vllm:.*hf:"):
        ask("Why?")


def test_the_nearest_model_wins():
    icl.configure(FakeLM("configured"))
    try:
        assert ask("x") == "configured"
        with icl.using(lm=FakeLM("used")):
            assert ask("x") == "used"
            assert returning(str, lm=FakeLM("own"))("x") == "own"
    finally:
        icl.configure(None)


def test_threads_and_tasks_do_not_see_each_others_model():
    both = threading.Barrier(2)

    def in_thread(name):
        with icl.using(FakeLM(name)):
            both.wait()
            return ask("x")

    async def in_task(name):
        with icl.using(FakeLM(name)):
            await asyncio.sleep(0)
            return await ask.acall("x"), ask("a plain call inside a running loop")

    async def tasks():
        return await asyncio.gather(in_task("a"), in_task("b"))

    assert list(ThreadPoolExecutor(2).map(in_thread, "ab")) == ["a", "b"]
    assert asyncio.run(tasks()) == [("a", "a"), ("b", "b")]


def test_the_threads_of_a_run_share_one_connection_to_a_spec(monkeypatch):
    opened = []

    def slow_connect(spec):
        opened.append(spec)
        time.sleep(0.1)
        return FakeLM("x")

    monkeypatch.setattr("promptflow_icl.core.scope.connect", slow_connect)
    assert returning(str, lm="vllm:shared").map([{"question": "a"}] * 8) == ["x"] * 8
    assert opened == ["vllm:shared"]


def test_map_keeps_the_order_and_nests_without_deadlock():
    @icl.program
    def twice(question: str) -> str:
        return "".join(ask.map([{"question": question}] * 2, concurrency=2))

    with icl.using(FakeLM(echo)):
        values = twice.map(({"question": f"q{n}"} for n in range(50)), concurrency=2)
        assert twice.map([]) == []
    assert values == [f"Q{n}Q{n}" for n in range(50)]


def test_a_bad_row_of_map_loses_no_other():
    with icl.using(FakeLM(echo)), pytest.raises(icl.ParseError) as caught:
        returning(int).map([{"question": text} for text in ("1", "many", "3")])
    assert caught.value.results == [1, caught.value, 3]


def test_cancelling_a_task_cancels_its_requests():
    lm, voted = Hanging(3), icl.self_consistency(3)(icl.retrieve(films())(answer))

    async def give_up():
        task = asyncio.create_task(voted.acall("Alien"))
        await asyncio.to_thread(lm.busy.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    with icl.using(lm):
        asyncio.run(give_up())
    assert len(lm.futures) == 3
    assert lm.all_cancelled()


def test_ctrl_c_ends_a_process_whose_calls_hang():
    script = (
        "import time, promptflow_icl as icl\n"
        "@icl.program\n"
        "def hang(n: int) -> None:\n    print('in', flush=True); time.sleep(600)\n"
        "hang.map([{'n': 1}] * 4)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("strategy", "written"),
    [
        (lambda step: step, "Answer: On the Seine.\n\nIn France."),
        (lambda step: step, "<think>Hm.</think>On the Seine.\n\nIn France."),
        (lambda step: step, "Answer: Lyon? No.</think>On the Seine.\n\nIn France."),
        (icl.chain_of_thought(), "Maps say so.\n**Answer:** On the Seine.\n\nIn France."),
    ],
)
def test_a_stream_gives_only_the_answer_piece_by_piece(strategy, written):
    with icl.using(FakeLM(written)):
        pieces = list(strategy(ask).stream("Where?"))
    assert "".join(pieces) == "On the Seine.\n\nIn France."
    assert len(pieces) > 5


def test_a_stream_leaves_out_inner_steps_and_losing_votes():
    with icl.using(FakeLM(["Ridley Scott", "South Shields"])):
        assert "".join(icl.multihop(films())(answer).stream("Alien?")) == "South Shields"
    with icl.using(FakeLM(["Lyon", "Paris", "Paris"])):
        assert list(icl.self_consistency(3)(ask).stream("Where?")) == ["Paris"]


def test_closing_a_stream_cancels_its_request():
    with icl.using(lm := Hanging()):
        pieces = ask.stream("Why?")
    assert next(pieces) == "The first words"
    pieces.close()
    assert lm.all_cancelled()


def test_a_closed_stream_still_counts_in_its_program_s_trace_and_usage():
    @icl.program
    def opening(question: str) -> str:
        with contextlib.closing(ask.stream(question)) as pieces:
            return next(pieces)

    with icl.using(lm := Hanging()):
        run = opening.run("Why?")
        assert run.usage == icl.Usage(lm.count_tokens(ask.prompt("Why?")), 3, 1)
    [exchange] = run.trace.to_json()["children"][0]["exchanges"]
    assert exchange["completions"] == ["The first words"]


def test_prompt_generates_nothing_even_past_a_broad_except():
    @icl.program
    def careful(question: str) -> str:
        try:
            return icl.self_consistency(3)(icl.retrieve(films())(answer))(question)
        except Exception:
            return ""

    with icl.using(lm := FakeLM("x")):
        assert "Ridley Scott" in str(careful.prompt("Alien?"))
    assert lm.requests == []


def test_steps_and_programs_work_as_methods():
    class Bot:
        suffix = "!"

        @icl.retrieve(films(), k=1)
        @icl.step
        def answer(self, context: list[icl.Passage], question: str) -> str: ...

        @icl.program
        def shout(self, question: str, /, times: int = 2) -> str:
            return self.answer(question) + self.suffix * times

    with icl.using(lm := FakeLM("Scott")):
        assert Bot().shout("Alien?") == "Scott!!"
        assert Bot.shout(Bot(), "Alien?", times=1) == "Scott!"
    assert "Bot" not in lm.prompts[0]


def test_wrong_arguments_are_a_type_error_and_a_search_hides_the_context():
    step = icl.retrieve(films())(answer)
    assert list(inspect.signature(step).parameters) == ["question"]
    with pytest.raises(TypeError, match="'question'"):
        step(qestion="x")


def test_traces_nest_and_carry_prompts_passages_tokens_and_time():
    searched = icl.multihop(films(), k=3)(icl.self_consistency(3)(answer))

    @icl.program
    def qa(question: str) -> str:
        return searched(question)

    result, lm = run(qa, ["Ridley Scott grew up", "[b]Shields", "[b]Shields", "Leeds"], "Alien?")
    steps = [trace for trace in result.trace.walk() if trace.kind == "model"]
    assert [trace.step for trace in steps] == ["qa/answer/multihop/hop2", "qa/answer"]
    assert [str(trace.exchanges[0].prompt) for trace in steps] == lm.prompts
    assert [passage.title for passage in result.passages] == ["Alien", "Scott", "Mann"]
    assert result.votes == {"[b]Shields": 2, "Leeds": 1}
    assert result.usage == icl.Usage(len(" ".join(lm.prompts).split()), 7, 2)
    assert result.trace.seconds >= sum(trace.seconds for trace in steps) > 0
    Console(file=(screen := io.StringIO()), width=100).print(result)
    assert "query Ridley Scott grew up" in screen.getvalue()
    assert "[b]Shields ×2" in screen.getvalue()


def test_a_sampled_step_varies_and_a_seed_repeats_the_series():
    step, lm = returning(str, temperature=1.0), FakeLM("x")
    with icl.using(lm):
        step("x"), step("x")
        with icl.using(seed=7):
            step("x"), step("x")
        with icl.using(seed=7):
            step("x"), step("x")
    seeds = [request.seed for request in lm.requests]
    assert len(set(seeds[:4])) == 4
    assert seeds[2:4] == seeds[4:]


def test_a_sampled_step_still_varies_inside_an_evaluation_and_a_vote():
    step = returning(str, temperature=1.0)
    thrice = icl.self_consistency(2)(icl.program(lambda text: [step(text) for _ in range(3)]))
    with icl.using(lm := FakeLM("x")):
        icl.evaluate(thrice, [icl.Example({"text": "a"}, "")])
    assert len({request.seed for request in lm.requests}) == 6


def test_a_programs_own_error_in_map_loses_no_other_row():
    with pytest.raises(ZeroDivisionError) as caught:
        icl.program(lambda n: 6 // n).map([{"n": n} for n in (1, 0, 3)])
    assert caught.value.results == [6, caught.value, 2]


def test_a_long_stream_is_parsed_a_bounded_number_of_times():
    with icl.using(FakeLM(text := "word " * 20_000)):
        pieces = list(ask.stream("Go on."))
    assert "".join(pieces) == text.strip()
    assert 100 < len(pieces) < 1000


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: icl.retrieve(films())(icl.self_ask(films())(answer)), "two searches"),
        (lambda: icl.retrieve(films())(ask), "first parameter"),
        (lambda: icl.retrieve("indexes/wiki"), "Index.open"),
        (lambda: icl.retrieve(films(), k=0), "k must be"),
        (lambda: icl.retrieve(films(), on="qestion")(answer), "Did you mean 'question'"),
        (lambda: icl.chain_of_thought()(icl.program(lambda q: q)), "is a program"),
        (lambda: icl.chain_of_thought()(lambda q: q), "decorates a step"),
        (lambda: icl.self_consistency(ask), "n must be"),
        (lambda: icl.self_consistency(4, temperature=0), "temperature"),
        (lambda: icl.few_shot([icl.Example({"q": "x"}, "y")])(ask), "unknown input"),
        (lambda: icl.few_shot([{"question": "x"}])(ask), "icl.Example"),
        (lambda: icl.step(stop=[""]), "empty"),
    ],
)
def test_a_stack_that_cannot_work_is_refused_at_definition(define, message):
    with pytest.raises(icl.DefinitionError, match=message):
        define()


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import sys, promptflow_icl as icl; icl.step, icl.evaluate, icl.rank; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "promptflow_icl" in loaded.split()
    assert not {"torch", "faiss", "vllm", "numpy", "transformers"} & set(loaded.split())

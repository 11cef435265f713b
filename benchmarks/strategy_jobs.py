"""The programs that strategies.py runs, and the pairs of them that it compares."""

import functools
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import improving
import question_sets

import promptflow_icl as icl
from promptflow_icl import datasets, runner
from promptflow_icl.datasets.supporting_facts import sentences

HOTPOTQA, GSM8K = (
    SimpleNamespace(**runpy.run_path(str(runner.bundled(f"programs/{name}.py"))))
    for name in ("hotpotqa", "gsm8k")
)
# Settings are tuned on HotpotQA's dev questions from this one on, and measured on earlier ones.
FIRST_TUNING_QUESTION = 200


@dataclass(frozen=True)
class Inputs:
    data: Path
    indexes: Path
    model: icl.ModelInfo
    limit: int
    # For `optimize`.
    tokens: int
    concurrency: int

    def index(
        self, name: str, read: Callable[[], question_sets.QuestionSet]
    ) -> Callable[[], icl.Index]:
        return functools.cache(lambda: icl.Index.build(read().passages, self.indexes / name))


class Work(NamedTuple):
    examples: list[icl.Example]
    metrics: Mapping[str, Callable[..., Any]]
    # Each is built only if it is run, since that may index or bootstrap.
    programs: Mapping[str, Callable[[], icl.Step[..., Any]]]


class Job(NamedTuple):
    title: str
    examples: int
    prepare: Callable[[Inputs], Work]
    # A row of the table each: the program, the one that it is compared with, and the metric.
    pairs: list[tuple[str, str, str]]


def question_work(questions: list[icl.Example], metrics: list[str], **programs: Any) -> Work:
    known = datasets.question_metrics(questions)
    named = {name.replace("_", "-"): build for name, build in programs.items()}
    return Work(questions, {name: known[name] for name in metrics}, named)


def hotpotqa(given: Inputs) -> Work:
    dev = given.data / "hotpotqa/dev.json"
    train = datasets.load_questions(given.data / "hotpotqa/train.json", first=32)
    index = given.index("hotpotqa", lambda: question_sets.hotpotqa(dev))
    task = HOTPOTQA.Task(index, train, given.model)
    return question_work(
        datasets.load_questions(dev, first=given.limit),
        ["f1", "em", "recall_at_5"],
        multihop=lambda: HOTPOTQA.multihop(task),
        retrieve_read=lambda: HOTPOTQA.retrieve_read(task),
        vanilla=lambda: HOTPOTQA.vanilla(task),
        queries=lambda: HOTPOTQA.multihop(task, queries=1),
        votes=lambda: HOTPOTQA.multihop(task, votes=5),
        dsp=lambda: HOTPOTQA.build("dsp", task, HOTPOTQA.Flags(), None),
    )


@icl.program
def search_only(context: list[icl.Passage], question: str) -> str:
    """Recall needs no reader, so the tokens counted are the search's own."""
    return ""


def musique(given: Inputs) -> Work:
    dev = given.data / "musique/dev.jsonl"
    index = given.index("musique", lambda: question_sets.musique(dev))
    task = HOTPOTQA.Task(index, [], given.model)
    read = reader_step(task.wording.name)
    return question_work(
        datasets.load_questions(dev, first=given.limit),
        ["f1", "recall_at_5"],
        retrieve_read=lambda: HOTPOTQA.retrieve_read(task, k=5),
        multihop=lambda: icl.multihop(index(), hops=4, k=5)(read),
        retrieve=lambda: icl.retrieve(index(), k=5)(search_only),
        chains=lambda: icl.multihop(index(), k=5, queries=0)(search_only),
        queries=lambda: icl.multihop(index(), hops=4, k=5)(search_only),
        reason=lambda: icl.multihop(index(), hops=4, k=5, reason=True)(search_only),
        pick=lambda: icl.multihop(index(), hops=4, k=5, pick=True)(search_only),
    )


def two_wiki(given: Inputs) -> Work:
    dev, corpus = given.data / "2wiki/dev.json", given.data / "2wiki/corpus.json"
    index = given.index("2wiki", lambda: question_sets.hotpotqa(dev, corpus=corpus))

    def plain() -> Any:
        """As a user's own retriever is: it has `search`, and no chains or links."""
        return SimpleNamespace(search=index().search)

    return question_work(
        datasets.load_questions(dev, first=given.limit),
        ["recall_at_5"],
        retrieve=lambda: icl.retrieve(plain(), k=5)(search_only),
        multihop=lambda: icl.multihop(plain(), hops=3, k=5)(search_only),
        self_ask=lambda: icl.self_ask(plain(), follow_ups=4, k=5)(search_only),
    )


def gsm8k(given: Inputs) -> Work:
    def read(name: str, limit: int | None = None) -> list[icl.Example]:
        found = icl.load_examples(given.data / "gsm8k" / name, GSM8K.as_filed, limit=limit)
        return list(map(GSM8K.worked, found))

    @icl.few_shot(read("train.jsonl"), k=8)
    @icl.step(template=runner.bundled("templates/gsm8k.toml"), max_tokens=256, stop="\n")
    def solve(question: str) -> float:
        raise NotImplementedError

    reasoned = icl.chain_of_thought()(solve)
    programs = {
        "bare": lambda: solve,
        "rationale": lambda: reasoned,
        "votes": lambda: icl.self_consistency(n=8, adaptive=True)(reasoned),
    }
    return Work(read("test.jsonl", given.limit), {"accuracy": icl.numeric_match}, programs)


@icl.step
def answer_kind(
    text: str,
) -> Literal["abbreviation", "description", "entity", "location", "number", "person"]:
    """Which kind of answer does the question ask for?"""
    raise NotImplementedError


def trec(given: Inputs) -> Work:
    train = icl.load_examples(given.data / "trec/train.csv", answer_kind)
    test = icl.load_examples(given.data / "trec/test.csv", answer_kind, limit=given.limit)
    nearest = icl.knn_demos(train, k=8)(answer_kind)
    programs = {
        "random": lambda: icl.few_shot(train, k=8)(answer_kind),
        "knn": lambda: nearest,
        "neighbours": lambda: icl.rank(vote=1)(nearest),
        "zero-shot": lambda: answer_kind,
    }
    return Work(test, {"accuracy": icl.accuracy}, programs)


def with_supporting_sentences(question: icl.Example) -> icl.Example:
    """The question with a context of just the sentences that answer it."""
    facts = question.metadata["supporting_facts"]
    context = []
    for paragraph in question.metadata["paragraphs"]:
        numbered = enumerate(sentences(paragraph))
        if kept := [text.strip() for at, text in numbered if (paragraph.title, at) in facts]:
            context.append(icl.Passage(title=paragraph.title, text=" ".join(kept)))
    return icl.Example({"context": context, **question.inputs}, question.output, id=question.id)


def reader_step(template: str, max_tokens: int = 48) -> icl.Step[[list[icl.Passage], str], str]:
    @icl.step(template=runner.bundled(f"templates/{template}"), max_tokens=max_tokens, stop="\n")
    def answer(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    return answer


@icl.step(template=runner.bundled("templates/hotpotqa-chat.toml"), max_tokens=128)
def span(
    context: list[icl.Passage], question: str
) -> Annotated[str, icl.Span("context", also=("yes", "no"))]:
    raise NotImplementedError


def reader(given: Inputs) -> Work:
    """The reader by itself, on the tuning questions."""
    questions = datasets.load_questions(given.data / "hotpotqa/dev.json")[FIRST_TUNING_QUESTION:]
    train = datasets.load_questions(given.data / "hotpotqa/train.json", first=32)
    plain, solved = reader_step("hotpotqa.toml"), list(map(with_supporting_sentences, train))
    programs: dict[str, Callable[[], icl.Step[..., Any]]] = {
        "pairs": lambda: icl.few_shot(train, k=4)(plain),
        "worked": lambda: reader_step("hotpotqa-chat.toml"),
        "bootstrapped": lambda: icl.bootstrap(plain, solved, icl.exact_match, k=3),
        "rationale": lambda: icl.chain_of_thought()(reader_step("hotpotqa-reason.toml", 128)),
        "span": lambda: span,
        "rationale-span": lambda: icl.chain_of_thought()(span),
    }
    examples = list(map(with_supporting_sentences, questions[: given.limit]))
    return Work(examples, {"f1": icl.f1}, programs)


def router(given: Inputs) -> Work:
    train, test = improving.support_messages()
    start, metric, test = improving.support, improving.right_action, test[: given.limit]

    def optimized() -> icl.Step[..., Any]:
        return icl.optimize(
            start, train, metric, test=test, tokens=given.tokens, concurrency=given.concurrency
        ).program

    return Work(test, {"accuracy": metric}, {"poor": lambda: start, "optimize": optimized})


JOBS = {
    "hotpotqa": Job(
        "HotpotQA",
        100,
        hotpotqa,
        [
            ("retrieve-read", "vanilla", "f1"),
            ("multihop", "retrieve-read", "f1"),
            ("queries", "multihop", "f1"),
            ("votes", "multihop", "f1"),
            ("dsp", "multihop", "f1"),
        ],
    ),
    "musique": Job(
        "MuSiQue",
        50,
        musique,
        [
            ("multihop", "retrieve-read", "f1"),
            ("chains", "retrieve", "recall_at_5"),
            ("queries", "chains", "recall_at_5"),
            ("reason", "chains", "recall_at_5"),
            ("pick", "chains", "recall_at_5"),
        ],
    ),
    "2wiki": Job(
        "2Wiki, plain retriever",
        50,
        two_wiki,
        [("multihop", "retrieve", "recall_at_5"), ("self-ask", "retrieve", "recall_at_5")],
    ),
    "gsm8k": Job(
        "GSM8K", 50, gsm8k, [("rationale", "bare", "accuracy"), ("votes", "rationale", "accuracy")]
    ),
    "trec": Job(
        "TREC",
        100,
        trec,
        [
            ("random", "zero-shot", "accuracy"),
            ("knn", "random", "accuracy"),
            ("knn", "neighbours", "accuracy"),
        ],
    ),
    "reader": Job(
        "HotpotQA's reader, tuning questions",
        30,
        reader,
        [
            ("worked", "pairs", "f1"),
            ("bootstrapped", "pairs", "f1"),
            ("rationale", "worked", "f1"),
            ("span", "worked", "f1"),
            ("rationale-span", "span", "f1"),
        ],
    ),
    "router": Job(
        "A router with a poor instruction", 30, router, [("optimize", "poor", "accuracy")]
    ),
}

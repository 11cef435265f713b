"""Open-domain SQuAD: search all the file's paragraphs for the question, then read the best."""

from dataclasses import dataclass, replace
from typing import Annotated

from typer import Option

import promptflow_icl as icl
from promptflow_icl import datasets, runner

SAMPLE = runner.bundled("programs/samples/open_squad.jsonl")
SQUAD = datasets.HubSet(
    "rajpurkar/squad",
    "plain_text/train-00000-of-00001.parquet",
    "plain_text/validation-00000-of-00001.parquet",
)
# Few, since their paragraphs must be indexed too.
TRAINING_QUESTIONS = 200


@dataclass(frozen=True)
class Flags(runner.FileFlags):
    default_lm = "hf:google/flan-t5-base"

    k: Annotated[int, Option(min=1, help="Passages to read.")] = 2
    votes: Annotated[int, Option(min=1, help="Answers to vote among.")] = 1


@icl.step
def as_filed(question: str) -> str:
    """Files are read for this step: their `context` column is for the index, not the reader."""
    raise NotImplementedError


def with_paragraph(example: icl.Example) -> icl.Example:
    """The question with its paragraph, whose id `passage_recall` will look for."""
    if not (text := example.metadata.get("context")):
        raise icl.DataError(f"Question {example.id} has no 'context' paragraph to index.")
    title = str(example.metadata.get("title") or "").replace("_", " ")
    paragraph = datasets.paragraph(title, str(text))
    return replace(example, metadata={"paragraphs": [paragraph], "passages": [paragraph.id]})


def main(flags: Flags) -> None:
    """Answer from a search of all paragraphs. With no --data it runs on a small sample.

    Example: icl run open_squad --data squad --limit 100
    """
    questions, train = flags.examples(as_filed, SAMPLE, {"squad": SQUAD})
    questions = list(map(with_paragraph, questions))
    train = list(map(with_paragraph, datasets.sampled(train, TRAINING_QUESTIONS, flags.seed)))
    passages = datasets.pooled([*questions, *train])

    with flags.model():
        index = icl.Index.build(passages, datasets.index_folder("squad", passages))

        @icl.retrieve(index, k=flags.k)
        @icl.self_consistency(n=flags.votes)
        @icl.step(template=runner.bundled("templates/open_squad.toml"), max_tokens=48, stop="\n")
        def answer(context: list[icl.Passage], question: str) -> str:
            raise NotImplementedError

        result = icl.evaluate(
            flags.prepared(answer, train, icl.f1),
            datasets.sampled(questions, flags.limit, flags.seed),
            [icl.f1, icl.exact_match, icl.passage_recall],
            out=flags.out,
            concurrency=flags.at_once,
        )
    flags.report({"open_squad": result})


if __name__ == "__main__":
    runner.run(main, Flags)

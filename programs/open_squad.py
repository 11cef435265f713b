"""Open-domain SQuAD: search all the file's paragraphs for the question, then read the best."""

import hashlib
from dataclasses import replace
from pathlib import Path

import promptflow_icl as icl
from promptflow_icl.cli.task import Public, Task, main

WORDING = Path(__file__).resolve().parents[1] / "templates" / "open_squad.toml"
SQUAD = Public(
    "rajpurkar/squad",
    "plain_text/train-00000-of-00001.parquet",
    "plain_text/validation-00000-of-00001.parquet",
)


@icl.step(template=WORDING, max_tokens=48, stop="\n")
def answer(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


@icl.step
def asked(question: str) -> str:
    """A file's `context` column is for the index, not for the reader."""
    raise NotImplementedError


def paragraph(example: icl.Example) -> icl.Passage:
    if not (text := example.metadata.get("context")):
        raise icl.DataError(f"Question {example.id} has no 'context' paragraph to index.")
    title = str(example.metadata.get("title", "")).replace("_", " ")
    return icl.Passage(id=hashlib.sha256(text.encode()).hexdigest()[:16], title=title, text=text)


def own_paragraph(example: icl.Example) -> icl.Example:
    """Tell `passage_recall` which paragraph to look for."""
    return replace(example, metadata={**example.metadata, "passages": [paragraph(example).id]})


def build(task: Task) -> dict[str, icl.Step[[str], str]]:
    passages = list(dict.fromkeys(map(paragraph, [*task.data, *task.train])))
    name = hashlib.sha256("".join(passage.id for passage in passages).encode()).hexdigest()[:8]
    index = icl.Index.build(passages, f"indexes/squad-{name}")
    read = icl.self_consistency(n=task.votes or 1)(answer)
    return {"open_squad": icl.retrieve(index, k=task.k or 2)(read)}


if __name__ == "__main__":
    main(
        "open_squad",
        __doc__,
        build,
        reads=asked,
        prepare=own_paragraph,
        metrics=[icl.f1, icl.exact_match, icl.passage_recall],
        public={"squad": SQUAD},
        most_train=200,  # Their paragraphs must be indexed too.
        default_lm="hf:google/flan-t5-base",
    )

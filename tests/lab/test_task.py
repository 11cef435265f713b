from typing import Literal

import pytest

import promptflow_icl as icl
from promptflow_icl.lab.task import load_task


def task_of(tmp_path, text, name="data.csv", **options):
    (tmp_path / name).write_text(text)
    return load_task(tmp_path / name, None, None, options, None, 0, "")


def test_recurring_outputs_are_labels_whatever_their_case(tmp_path):
    task = task_of(tmp_path, ";Review;Label\n0;a;Good\n1;b;good\n2;c;Bad\n3;d;BAD\n")
    assert (task.kind, task.text) == ("classification", "review")
    assert {example.output for example in task.train + task.data} == set(task.labels)
    assert [label.lower() for label in task.labels] == ["bad", "good"]


@pytest.mark.parametrize("labels", [("0", "1"), ("false", "true"), ("0.0", "1.0")])
def test_json_labels_need_not_be_text(tmp_path, labels):
    lines = (f'{{"text": "t{n}", "label": {labels[n % 2]}}}\n' for n in range(8))
    assert task_of(tmp_path, "".join(lines), "data.jsonl").labels == list(labels)


def test_a_list_makes_it_multiple_choice_in_a_table_too(tmp_path):
    table = 'question,options,answer\nA?,"[""x"", ""y""]",X\nB?,"[""u"", ""v""]",{}\n'
    task = task_of(tmp_path, table.format("v"))
    assert task.choices == "options"
    assert {example.output for example in task.train + task.data} == {"x", "v"}
    with pytest.raises(icl.DataError, match="must be the text of one of its options"):
        task_of(tmp_path, table.format("w"))


@pytest.mark.parametrize(("item", "choices"), [("a", "notes"), ("It is a.", None)])
def test_a_list_of_another_name_offers_choices_if_it_holds_the_answers(item, choices):
    rows = [icl.Example({"question": f"q{n}", "notes": [item, "b"]}, "a") for n in range(4)]
    assert load_task(rows, None, None, None, None, 0, "").choices == choices


def test_numbers_are_open_answers_even_if_they_recur(tmp_path):
    task = task_of(tmp_path, "question,answer\n" + "".join(f"q{n},{n % 12}\n" for n in range(40)))
    assert (task.kind, task.metric) == ("open answers", icl.numeric_match)


def test_it_asks_which_of_several_columns_are_inputs(tmp_path):
    table = "claim,evidence,note,label\n" + "".join(f"c{n},e,x,{n % 2}\n" for n in range(4))
    with pytest.raises(icl.DataError, match="claim, evidence, note"):
        task_of(tmp_path, table)
    task = task_of(tmp_path, table, claim="claim", evidence="evidence")
    assert list(task.step.parameters) == ["claim", "evidence"]
    assert list(task_of(tmp_path, table.replace("claim", "text")).step.parameters) == ["text"]


def test_a_file_without_outputs_is_refused(tmp_path):
    with pytest.raises(icl.DataError, match="no column for 'output'"):
        task_of(tmp_path, "text,note\na,b\nc,d\n")


def test_a_scored_text_is_never_a_demonstration(pets):
    twin = icl.Example({"text": "CAT  number 24"}, "cat")
    assert len(load_task(pets["data"], [*pets["train"], twin], None, None, 1, 0, "").train) == 24
    halves = load_task(pets["train"], pets["train"], None, None, None, 0, "")
    assert len(halves.train) == len(halves.data) == 12


def test_a_users_step_keeps_its_wording_and_model_and_loses_its_demonstrations(pets, copier):
    @icl.few_shot(pets["train"])
    @icl.step(lm=copier, template=icl.Template(demos=[{"text": "Rex", "output": "dog"}]))
    def pet(text: str) -> Literal["cat", "dog"]:
        """Name the pet."""

    icl.lab.shots(**pets, step=pet, k=0, conditions="random")
    assert {prompt.count("Text:") for prompt in copier.prompts} == {1}
    assert copier.prompts[0].startswith("Name the pet.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind", "labels"),
    [
        ("trec/test.csv", "classification", 6),
        ("banking77/test.csv", "classification", 77),
        ("copa/test.jsonl", "multiple choice", 0),
        ("openbookqa/test.jsonl", "multiple choice", 0),
        ("closed_book/bamboogle.jsonl", "open answers", 0),
        ("closed_book/webquestions_test.jsonl", "open answers", 0),
    ],
)
def test_the_kinds_of_public_files(shared_data, name, kind, labels):
    task = load_task(shared_data / name, None, None, None, 5, 0, "")
    assert (task.kind, len(task.labels), len(task.data)) == (kind, labels, 5)


@pytest.mark.parametrize("typed", [False, True])
def test_gsm8k_is_scored_by_its_final_number(tmp_path, typed):
    @icl.step
    def solve(question: str) -> int: ...

    lines = (f'{{"question": "q{n}", "answer": "So 2+2=4.\\n#### {n},000"}}\n' for n in range(1, 5))
    (path := tmp_path / "data.jsonl").write_text("".join(lines))
    lm = icl.testing.FakeLM({f"q{n}": f"{n}000" for n in range(1, 5)})
    rows = icl.lab.shots(path, step=solve if typed else None, lm=lm, k=1, conditions="random").rows
    assert [row["score"] for row in rows] == [100, 100]


def test_lettered_columns_are_choices_even_under_one_stem(tmp_path):
    rows = "".join(f"Which?,x{n},y{n},B\n" for n in range(4))
    task = task_of(tmp_path, f"question,A,B,answer\n{rows}")
    assert (task.choices, len(task.train)) == ("choices", 2)
    assert all(example.output == example.inputs["choices"][1] for example in task.data)


def test_long_answers_are_refused_and_not_scored_zero(tmp_path):
    with pytest.raises(icl.DataError, match="too long"):
        task_of(
            tmp_path, "question,answer\n" + "".join(f"q{n},{n}{' so' * 20}\n" for n in range(4))
        )


def test_strategies_that_an_experiment_cannot_keep_are_named(pets, copier):
    @icl.step
    def kind(text: str) -> Literal["cat", "dog"]: ...

    options = {**pets, "lm": copier, "k": 4, "limit": 1}
    with pytest.warns(UserWarning, match="leaves out chain_of_thought"):
        icl.lab.ablate(**options, step=icl.chain_of_thought()(kind), conditions="none")
    with pytest.raises(icl.DefinitionError, match="take vote= off"):
        icl.lab.shots(**options, step=icl.rank(vote=0.5)(kind))
    with pytest.raises(icl.DefinitionError, match="k above 0"):
        icl.lab.shots(**pets, lm=copier, k=0, conditions="vote")


@pytest.mark.parametrize("marks", ["AB", (0, 1), (1, 2)])
def test_a_choice_may_be_given_by_its_letter_or_its_place(marks):
    rows = [icl.Example({"question": f"q{m}", "choices": ["x", "y"]}, m) for m in marks]
    task = load_task(rows, None, None, None, None, 0, "")
    assert [e.output for e in sorted(task.train + task.data, key=lambda e: e.id)] == ["x", "y"]


def test_two_files_that_spell_their_labels_differently_are_refused():
    data, train = (
        [icl.Example({"text": f"{labels}{n}"}, labels[n % 2]) for n in range(8)]
        for labels in ("ab", "01")
    )
    with pytest.raises(icl.DataError, match="Spell them alike"):
        load_task(data, train, None, None, None, 0, "")

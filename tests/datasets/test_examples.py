import gzip
import json
import traceback
from datetime import date
from typing import Literal

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from pydantic import BaseModel, SecretStr

import promptflow_icl as icl
from promptflow_icl.datasets import rows
from promptflow_icl.datasets.examples import as_examples
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, ask, films, returning


@icl.step
def region(review_text: str, stars: int = 3) -> Literal["NA", "None", "EU"]: ...


ROWS = [
    {"Review Text": "007", "stars": 5, "LABEL": "NA"},
    {"Review Text": "a, b", "stars": None, "LABEL": "none"},
]
CLEAN = [({"review_text": "007", "stars": 5}, "NA"), ({"review_text": "a, b"}, "None")]


def loaded(path, *args, **options):
    return [(e.inputs, e.output) for e in icl.load_examples(path, *args, **options)]


def test_every_format_gives_the_same_examples(tmp_path):
    (tmp_path / "a.csv").write_text('Review Text,stars,LABEL\n007,5,NA\n"a, b",,none\n')
    (tmp_path / "b.CSV").write_text(
        "My labels\n\nreview-text;Stars;Label\r\n007;5;NA\r\n;;\r\na, b;;None\r\n"
    )
    (tmp_path / "c.tsv").write_text("review_text\tstars\tlabel\n007\t5.0\t NA \na, b\t\tNONE\n")
    (tmp_path / "d.json").write_text(json.dumps(ROWS, indent=1))
    (tmp_path / "e.json").write_text("\n".join(map(json.dumps, ROWS)))
    (tmp_path / "f.json").write_text(json.dumps({"data": ROWS}))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), tmp_path / "g.parquet")
    book = openpyxl.Workbook()
    for row in [["My labels"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)]:
        book.active.append(row)
    book.create_sheet("empty")
    book.save(tmp_path / "h.xlsx")
    for path in sorted(tmp_path.iterdir()):
        assert loaded(path, region) == CLEAN, path.name


def test_the_squad_layout_gives_aliases_and_keeps_spare_columns_as_metadata(tmp_path):
    answers = [{"text": text, "answer_start": 0} for text in ("Paris", "Paris", "in Paris")]
    paragraph = {
        "context": "In Paris.",
        "qas": [{"id": "q", "question": "Where?", "answers": answers}],
    }
    (path := tmp_path / "s.json").write_text(
        json.dumps({"data": [{"title": "T", "paragraphs": [paragraph]}]})
    )
    assert icl.load_examples(path, icl.retrieve(films())(answer)) == [
        icl.Example(
            {"question": "Where?"},
            ["Paris", "in Paris"],
            None,
            "q",
            {"title": "T", "context": "In Paris."},
        )
    ]


def test_columns_are_found_by_name_by_elimination_or_as_told(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,category\nHello,1972-03-02\n")
    assert loaded(path) == [({"text": "Hello"}, "1972-03-02")]
    assert loaded(path, returning(date)) == [({"question": "Hello"}, date(1972, 3, 2))]
    swapped = {"question": "Category", "output": "text"}
    assert loaded(path, ask, columns=swapped) == [({"question": "1972-03-02"}, "Hello")]


@pytest.mark.parametrize(
    ("name", "text", "output"),
    [
        ("a.jsonl", '{"question": "Q", "answer": {"text": "Lima", "answer_start": 3}}', "Lima"),
        ("a.jsonl", '{"question": "Q", "answer": "Lima", "data": []}', "Lima"),
        ("a.csv", 'question,answer\nQ,"[""Prague"", ""Praha""]"', ["Prague", "Praha"]),
        ("a.csv", "question,category,gold\nQ,geography,Lima", "Lima"),
        ("a.csv", ",text,class\n0,Q,Lima", "Lima"),
    ],
)
def test_an_output_is_read_as_it_was_meant(tmp_path, name, text, output):
    (path := tmp_path / name).write_text(text)
    assert loaded(path, ask) == [({"question": "Q"}, output)]


def test_examples_loaded_without_a_step_are_mapped_where_they_are_used(tmp_path):
    (path := tmp_path / "a.csv").write_text("title,context,question,answer\n,In Lima.,Where?,Lima")
    examples = icl.load_examples(path)
    with icl.using(lm := FakeLM("Lima")):
        assert icl.evaluate(ask, examples).score == 100
        icl.few_shot(examples)(answer)([], "Who?")
        with pytest.raises(icl.DataError, match="no column for 'review_text'"):
            icl.evaluate(region, examples)
    assert "In Lima." not in lm.prompts[0]
    assert "Context:\nIn Lima.\nQuestion: Where?" in lm.prompts[1]


def test_an_empty_cell_does_not_make_another_column_the_input(tmp_path):
    (path := tmp_path / "a.csv").write_text("question,note,answer\n,Check this,Lima")
    with pytest.raises(icl.DataError, match="'question' is empty"):
        icl.few_shot(icl.load_examples(path))(ask)


def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch):
    with (huge := tmp_path / "a.jsonl").open("w") as file:
        file.truncate(10**9 + 1)
    with pytest.raises(icl.DataError, match="over the limit of 1 GB"):
        icl.load_examples(huge)
    (packed := tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"text,label\n" + b"a,b\n" * 999))
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 1000)
    with pytest.raises(icl.DataError, match="over the limit"):
        icl.load_examples(packed)


def test_a_text_fills_a_list_of_passages(tmp_path):
    (path := tmp_path / "a.csv").write_text("context,question,answer\nIn Lima.,Where?,Lima")
    assert loaded(path, answer)[0][0]["context"] == [icl.Passage(text="In Lima.")]


def test_a_limit_is_a_seeded_sample_that_a_larger_one_extends(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "text,label\n" + "".join(f"t{n},{n // 50}\n" for n in range(100))
    )
    few, more = (icl.load_examples(path, limit=limit) for limit in (10, 20))
    assert {example.output for example in few} == {"0", "1"}
    assert len(few) == 10
    assert all(example in more for example in few)
    assert few != icl.load_examples(path, limit=10, seed=1)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.csv",
            "review_text,label\nx,EU\ny,Asia\n",
            "line 3: 'label' is 'Asia', but it must be one of",
        ),
        ("a.csv", "review_text,label\nx,EU\ny,\n", "line 3: 'label' is empty"),
        ("a.csv", "review_text,stars,label\nx,many,EU\n", "line 2: 'stars' is 'many'"),
        (
            "a.csv",
            "a,b,label\nx,y,EU\n",
            "no column for 'review_text' among a, b",
        ),
        ("a.csv", "review_text,label\n", "holds no examples"),
        (
            "a.jsonl",
            '{"review_text": "x", "label": "EU"}\n{"label": "EU"}\n',
            "line 2: 'review_text' is empty",
        ),
        ("a.jsonl", '{"review_text": "x", "label": "EU"}\n{oops\n', "line 2: not valid JSON"),
        ("a.csv", ",label\n0,EU\n", "no column for 'review_text'"),
        ("a.csv", "review_text,Label,label\nx,EU,NA\n", "differ only in case"),
        ("a.jsonl", '{"review_text": NaN, "label": "EU"}', "'review_text' is empty"),
        ("a.xlsx", "not a workbook", "not a workbook"),
        ("a.doc", "", "is not a .csv"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(tmp_path, name, text, message):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(icl.DataError, match=f"{name}.*{message}"):
        icl.load_examples(path, region)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("banking77/test.csv", 3080),
        ("xquad/zh.json", 1190),
        ("closed_book/natural_questions.jsonl", 3610),
    ],
)
def test_public_files_load(shared_data, name, count):
    assert len(icl.load_examples(shared_data / name, ask)) == count


@pytest.mark.parametrize("cell", ["['Prague', 'Praha']", "['Prague' 'Praha']"])
def test_a_list_may_be_written_as_pandas_writes_it(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f'question,answer\nWhere?,"{cell}"\n')
    for step in (ask, returning(list[str])):
        assert loaded(tmp_path / "a.csv", step)[0][1] == ["Prague", "Praha"]


def test_a_list_among_other_answers_is_an_answer_about_code(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\na,['a']\nb,3\n")
    assert loaded(tmp_path / "a.csv", ask)[0][1] == "['a']"


def test_decimal_commas_are_read_where_they_are_clear(tmp_path):
    (path := tmp_path / "a.csv").write_text("question;answer\na;1,5\nb;2,250\nc;1.200,5\nd;1 200,5")
    assert [output for _, output in loaded(path, returning(float))] == [1.5, 2.25, 1200.5, 1200.5]
    for unclear in ("2,250", "12.000"):
        path.write_text(f"question;answer\na;3\nb;{unclear}\n")
        with pytest.raises(icl.DataError, match=r"line 3.*two different numbers"):
            loaded(path, returning(float))
    path.write_text("question;answer\na;0.125\nb;1.000\n")
    assert [output for _, output in loaded(path, returning(float))] == [0.125, 1]
    path.write_text("question;answer\na;1,5\nb;3.142\nc;0.25\n")
    with pytest.raises(icl.DataError, match="two different numbers"):
        loaded(path, returning(float))
    path.write_text("question,answer\nb,NaN\n")
    with pytest.raises(icl.DataError, match="'answer' is empty"):
        loaded(path, returning(float))
    path.write_text('question,answer\nb,"2,250"\n')
    assert loaded(path, returning(int))[0][1] == 2250


def test_a_record_may_be_labelled_by_a_column_for_each_field(tmp_path):
    class Person(BaseModel):
        name: str
        age: float = 0

    (tmp_path / "a.csv").write_text("question;Name;Age\na;Ann;3,5\nb;Bo;\n")
    outputs = [output for _, output in loaded(tmp_path / "a.csv", returning(Person))]
    assert outputs == [Person(name="Ann", age=3.5), Person(name="Bo")]


@pytest.mark.parametrize("cell", ['"billing,bug"', "billing|bug", '"[""billing"", ""bug""]"'])
def test_a_cell_holds_several_labels_for_a_list_result(tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(f"question,label\nWhy?,{cell}\nHow?,bug\n")
    found = icl.load_examples(path, returning(list[Literal["billing", "bug"]]))
    assert [example.output for example in found] == [["billing", "bug"], ["bug"]]


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ({"key": ["hunter2"], "tries": 1, "label": True}, "key"),
        ({"key": "1", "tries": "hunter2", "label": True}, "tries"),
        ({"key": "1", "tries": 1, "label": "hunter2"}, "label"),
    ],
)
def test_a_bad_row_never_shows_a_secret_even_in_the_wrong_column(tmp_path, row, column):
    @icl.step
    def is_weak(key: SecretStr, tries: int) -> bool: ...

    (path := tmp_path / "a.jsonl").write_text(json.dumps(row))
    with pytest.raises(icl.DataError, match=f"line 1: '{column}' is not a valid") as raised:
        icl.load_examples(path, is_weak)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_dataframe_gives_what_its_file_would(library):
    module = pytest.importorskip(library)
    frame = module.Table.from_pylist(ROWS) if library == "pyarrow" else module.DataFrame(ROWS)
    assert loaded(frame, region) == CLEAN
    unmapped = as_examples(frame)
    assert [(e.inputs, e.output) for e in unmapped][1] == ({"review_text": "a, b"}, "none")
    assert as_examples(iter(unmapped)) == unmapped


@pytest.mark.parametrize(
    "cells", [("25/03/2024", "01/02/2024"), ("3/25/2024", "2/1/2024"), ("2024-03-25", "1.2.2024")]
)
def test_a_columns_dates_show_whether_the_day_comes_first(tmp_path, cells):
    (path := tmp_path / "a.csv").write_text("question,answer\nA,{}\nB,{}\n".format(*cells))
    found = icl.load_examples(path, returning(date))
    assert [example.output for example in found] == [date(2024, 3, 25), date(2024, 2, 1)]


@pytest.mark.parametrize("cells", [("01/02/2024", "03/04/2024"), ("25/03/2024", "03/25/2024")])
def test_dates_that_could_be_read_two_ways_are_refused(tmp_path, cells):
    (path := tmp_path / "a.csv").write_text("question,answer\nA,{}\nB,{}\n".format(*cells))
    with pytest.raises(icl.DataError, match=r"line 2.*whether days or months come first"):
        icl.load_examples(path, returning(date))

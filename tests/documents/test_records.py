import bz2
import gzip
import io
import json
import tarfile
from datetime import date
from decimal import Decimal

import pyarrow.parquet
import pytest

from promptflow_icl.errors import DataError
from promptflow_icl.tabular import records
from promptflow_icl.types import Passage

ALIEN = {
    "id": "12",
    "title": "Alien (film)",
    "text": ["Alien is a film.", " ", " Ridley Scott directed it. ", " It won one award."],
    "text_with_links": ["", "", '<a href="ridley%20Scott">Ridley Scott</a> directed it.', ""],
    "charoffset": [[[0, 5]]],
}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("corpus.jsonl", lines({"_id": "7", "title": "T", "text": "a  b", "metadata": {"k": "v"}})),
        ("lines.json", lines({"ID": 7.0, "Title": "T", "Content": "a  b", "k": "v"})),
        ("list.json", '[{"id": 7, "title": "T", "body": "a  b", "k": "v"}]'),
        ("wrapped.json", '{"docs": [{"id": 7, "title": "T", "text": "a  b"}], "k": "v"}'),
        ("map.json", '{\n"7": {"title": "T", "text": "a  b", "k": "v"}}'),
        ("psgs_w100.tsv.gz", gzip.compress(b'id\ttext\ttitle\tk\n7\t"a  b"\tT\tv\n')),
        ("a.CSV", "Id;Title;TEXT;k\n7;T;a  b;v"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 17 else "",
)
def test_a_record_that_fits_is_one_passage_with_its_own_id(read, name, content):
    [chunk] = read(name, content)
    assert chunk.passage == Passage(
        id="7", title="T", text="a  b", source=name, metadata={"k": "v"}
    )


def test_a_table_with_no_text_column_keeps_every_column(read):
    [chunk] = read("faq.csv", "Question,Answer,Note\nHow?,Like this.,\n")
    assert chunk.passage.text == "Question: How?\nAnswer: Like this."
    assert chunk.passage.metadata["Question"] == "How?"


def test_parquet_metadata_is_json(read, tmp_path):
    row = {"text": "x", "day": date(2024, 1, 2), "price": Decimal("1.50"), "gap": float("nan")}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    [chunk] = read("a.parquet")
    assert chunk.passage.metadata == {"day": "2024-01-02", "price": "1.50", "gap": None}


def test_half_an_emoji_does_not_make_text_unwritable(read):
    assert read("a.json", '["cut \\ud83d"]')[0].passage.text == "cut \ufffd"


def test_ids_are_unique_even_where_the_file_repeats_them(read):
    chunks = read("a.jsonl", lines(*[{"id": 0, "text": "x"}] * 2, {"text": "y"}))
    assert [chunk.passage.id for chunk in chunks] == ["0", "0~2", "a.jsonl:3"]


def test_squad_gives_its_paragraphs_without_the_answers(read):
    article = {"title": "Super_Bowl", "paragraphs": [{"context": "Text.", "qas": [{"id": "q"}]}]}
    [chunk] = read("squad.json", json.dumps({"data": [article]}))
    assert (str(chunk.passage), chunk.passage.metadata) == ("Super Bowl: Text.", {})


def test_wikipedia_keeps_sentence_numbers_and_links_through_a_split(read):
    [whole] = read("AA/wiki_00.bz2", bz2.compress(lines(ALIEN)))
    assert whole.passage.text == "Alien is a film. Ridley Scott directed it. It won one award."
    assert whole.passage.metadata == {"sentence_starts": [0, 17, 17, 43]}
    chunks = read("AA/wiki_00.bz2", limit=7)
    assert [(c.passage.metadata, c.anchors, c.links) for c in chunks] == [
        ({"sentence_starts": [0]}, ("wiki:Alien (film)",), ()),
        ({"sentence_starts": [0, 0], "first_sentence": 1}, (), ("wiki:Ridley Scott",)),
        ({"sentence_starts": [0], "first_sentence": 3}, (), ()),
    ]


def test_the_wikipedia_dump_is_read_as_downloaded(read):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:bz2") as archive:
        for name, title in ("enwiki/AA/wiki_00.bz2", "A"), ("enwiki/AB/wiki_00.bz2", "B"):
            member, packed = tarfile.TarInfo(name), bz2.compress(lines(ALIEN | {"title": title}))
            member.size = len(packed)
            archive.addfile(member, io.BytesIO(packed))
    assert [chunk.passage.title for chunk in read("w.tar.bz2", file.getvalue())] == ["A", "B"]
    with pytest.raises(DataError, match="cut short or damaged"):
        read("w.tar.bz2", file.getvalue()[:-40])


@pytest.mark.parametrize("at", [0, 1])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"text": "cut\n', "not valid JSON"),
        (b'{"text": ""}\n', "it holds no text"),
        (b'{"a":' * 200 + b"1" + b"}" * 200 + b"\n", "nested too deeply"),
        (b'{"a":' * 1500 + b"1" + b"}" * 1500 + b"\n", "nested too deeply"),
        (lines({"text": "x" * 50_000}), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_named_and_the_rest_is_read(read, monkeypatch, at, bad, reason):
    monkeypatch.setattr(records, "MAX_RECORD_CHARS", 10_000)
    rows, skipped = [lines({"text": "one"}), lines({"text": "two"})], []
    rows.insert(at, bad)
    chunks = read("a.jsonl", b"".join(rows), skipped=skipped)
    assert [chunk.passage.text for chunk in chunks] == ["one", "two"]
    assert len(skipped) == 1 and skipped[0].reason.startswith(f"line {at + 1}: {reason}")


def test_many_bad_rows_are_counted_not_listed(read):
    skipped = []
    read("a.jsonl", lines({"text": "ok"}) + b"bad\n" * 1010, skipped=skipped)
    assert (len(skipped), skipped[-1].reason) == (11, "1,000 more rows could not be read.")


@pytest.mark.parametrize(
    ("name", "count"),
    [("xquad/zh.json", 240), ("2wiki/corpus.json", 6119), ("mtrag/corpus.jsonl", 312)],
)
def test_public_corpora_give_one_titled_passage_a_record(read, shared_data, name, count):
    chunks = read(name, (shared_data / name).read_bytes(), limit=10_000)
    assert len(chunks) == count and all(chunk.passage.title for chunk in chunks)


def test_a_value_that_looks_like_a_gap_stays_text(read):
    chunks = read("a.csv", "text,region\nNone,NA \n")
    assert [(c.passage.text, c.passage.metadata) for c in chunks] == [("None", {"region": "NA"})]


def test_an_abstract_is_searched_with_its_body(read):
    row = {"Abstract": "In short.", "body": "At length.", "summary": "At length", "by": "Ann"}
    assert read("a.jsonl", lines(row))[0].passage.text == "In short.\n\nAt length."


def test_a_huge_value_is_not_copied_into_every_piece(read):
    first, *rest = read("a.jsonl", lines({"text": "word " * 500, "html": "x" * 20_000, "n": 1}))
    assert set(first.passage.metadata) == {"html", "n"}
    assert rest and all(chunk.passage.metadata == {"n": 1} for chunk in rest)


@pytest.mark.parametrize(
    ("table", "searched"),
    [
        ("question,answer,context\nWhen?,In May.,Billing", "When?\n\nIn May.\n\nBilling"),
        ("question,answer,context\nWhen?,May,It is in May.", "It is in May."),
        ("Subject,from,body\nRefund,Ann,It is late.", "Refund: It is late."),
        ("id,Page-Content\n1,It is late.", "It is late."),
    ],
)
def test_a_subject_and_an_faq_s_answer_are_searched_but_a_data_set_s_labels_are_not(
    read, table, searched
):
    assert str(read("a.csv", table)[0].passage) == searched

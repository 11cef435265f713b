import csv
import gzip

import pytest

from promptflow_icl.errors import DataError
from promptflow_icl.tabular.tables import read_table

CLEAN = [{"text": "Hello, world", "label": "NA"}, {"text": "Café", "label": "None"}]


@pytest.fixture
def rows(tmp_path):
    def read(content, bad_row=None):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [row for _, row in read_table(path, bad_row)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Hello, world",NA\nCafé,None\n',
        "text;label\r\nHello, world;NA\r\nCafé;None",
        "text\tlabel\rHello, world\tNA\rCafé\tNone\r",
        "text|label\nHello, world|NA\nCafé|None\n",
        "\ufeffsep=;\ntext;label\nHello, world;NA\nCafé;None\n",
        'My export\ntext,label\n"Hello, world",NA\nCafé,None\n',
        'Export\ntext,label\n"Hello, world",NA\nCafé,None\n',
        'Export, March 2024\n\ntext,label\n"Hello, world",NA\nCafé,None\n',
        'Export,,\n,,\ntext,label,\n"Hello, world",NA,\n,,\nCafé,None,\n',
        '\n text , label \n\n"Hello, world", NA\n\nCafé, None\n\n',
        '```csv\ntext,label\n"Hello, world",NA\nCafé,None\n```\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(rows, content):
    assert rows(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("Name,Price (€),\nTea,3,\nRice,4,\n", {"Name": "Tea", "Price (€)": "3"}),
        (
            "Name,Price (€),\nTea,3,new\nRice,4,old\n",
            {"Name": "Tea", "Price (€)": "3", "column 3": "new"},
        ),
        (
            "Product,2023,2024\n\nRope,5,7\nBuoy,1,2\n",
            {"Product": "Rope", "2023": "5", "2024": "7"},
        ),
    ],
)
def test_a_header_with_a_blank_name_or_with_years_is_no_title(rows, content, first):
    assert rows(content)[0] == first and len(rows(content)) == 2


def test_places_are_the_lines_where_rows_start(tmp_path):
    path = tmp_path / "table.tsv.GZ"
    path.write_bytes(gzip.compress(b'a\tb\n1\t"two\nlines"\n\n3\t4\n'))
    assert list(read_table(path)) == [
        ("line 2", {"a": "1", "b": "two\nlines"}),
        ("line 5", {"a": "3", "b": "4"}),
    ]


@pytest.mark.parametrize(
    "texts", [["Hello, world", "Bye, now"], ["One", "Two", "Hello, world", "a; b"], ["1,000 came"]]
)
def test_one_column_keeps_its_commas(rows, texts):
    assert rows("\n".join(["text", *texts])) == [{"text": text} for text in texts]


def test_quotes_in_an_unquoted_tsv_stay_text(rows):
    table = rows('id\ttext\n1\t"Hi" she said\n2\t"open\n3\tclosed"\n')
    assert [row["text"] for row in table] == ['"Hi" she said', '"open', 'closed"']


def test_a_tsv_value_of_two_lines_is_read_in_any_column(rows):
    table = rows('a\tb\tc\n"1\n2"\tx\ty\nx\t"1\n2"\ty\nx\ty\t"1\n\n2"\n')
    assert [list(row.values()) for row in table] == [
        ["1\n2", "x", "y"],
        ["x", "1\n2", "y"],
        ["x", "y", "1\n\n2"],
    ]


@pytest.mark.parametrize("header", ["id\ttext", "id\ttext\tnote"])
def test_stray_quotes_do_not_join_short_rows_or_rows_around_an_empty_line(rows, header):
    assert [row["text"] for row in rows(f'{header}\n2\t"open\n\n3\tshut"\n')] == ['"open', 'shut"']


def test_a_header_of_two_rows_names_each_column_once(rows):
    assert rows("Stock,2025,,2026,\nItem,In,Out,In,Out\nRope,1,2,3,4\n") == [
        {"Item": "Rope", "2025 In": "1", "2025 Out": "2", "2026 In": "3", "2026 Out": "4"}
    ]


def test_group_names_above_a_header_are_told_from_a_header_with_blank_names(rows):
    assert rows("Details,Values,,\nItem,In,Out,Note\nRope,1,2,New\n") == [
        {"Item": "Rope", "In": "1", "Out": "2", "Note": "New"}
    ]
    assert [row["Item"] for row in rows("Item,In,,\nRope,1,a,b\nBuoy,2,c,d\n")] == ["Rope", "Buoy"]


def test_short_rows_and_repeated_or_missing_names_lose_nothing(rows):
    assert rows(",a,a\n0,x,y\n1,z\n") == [
        {"column 1": "0", "a": "x", "a 3": "y"},
        {"column 1": "1", "a": "z", "a 3": ""},
    ]


def test_a_long_value_is_read_and_the_process_keeps_its_own_limit(rows):
    assert rows(f"id,text\n1,{'x' * 200_000}\n") == [{"id": "1", "text": "x" * 200_000}]
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader(["x" * 200_000]))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (b"2,one, two", "line 3: 3 values under 2 column names"),
        (b'2,"never closed', "line 3: a quote is not closed"),
    ],
)
def test_a_bad_row_is_named_and_costs_no_other(rows, bad, message):
    content = b"id,text\n1,a\n" + bad + b"\n3,c\n4,d\n"
    with pytest.raises(DataError, match=f"table.csv, {message}"):
        rows(content)
    problems = []
    assert [row["id"] for row in rows(content, problems.append)] == ["1", "3", "4"]
    assert len(problems) == 1 and problems[0].startswith(message)


def test_unquoted_commas_in_every_row_do_not_turn_the_header_into_a_title(rows):
    with pytest.raises(DataError, match="line 2: 3 values"):
        rows("id,text\n1,a, b\n2,c, d\n")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_another_encoding_is_refused(rows, encoding):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        rows("a,b\n1,2\n".encode(encoding), print)


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Item,Cost (£),", "Rope,4,new\nTar,7,old"),
        ("Item,In stock?,", "Rope,yes,new\nTar,no,old"),
        ("Item,2025,2026", "Rope,4,5\nTar,7,8"),
        ("Item,2025,2026", "Rope,low,high\nTar,low,low"),
        ("Item,1,2", "Rope,4,5\nTar,7,8"),
    ],
)
def test_a_header_is_not_taken_for_a_title(rows, header, gap, body):
    assert [row["Item"] for row in rows(f"{header}\n{gap}{body}\n")] == ["Rope", "Tar"]

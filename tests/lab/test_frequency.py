import pytest

import promptflow_icl as icl
from tests.helpers import pairs

TERMS = ("7", "17", "New York", "東京")


def groups(terms=TERMS, metadata=lambda term: {}, **source):
    """The model knows only 7."""
    data = [
        icl.Example({"question": f"What of {t}?"}, f"it is {t}", metadata=metadata(t))
        for t in terms
    ]
    lm = icl.testing.FakeLM("it is 7")
    rows = icl.lab.frequency(data, pairs("a"), lm=lm, k=1, **source).rows
    return [(*row["counts"], row["n"], row["score"]) for row in rows]


def test_whole_words_are_counted_in_every_file_and_the_frame_is_not(tmp_path):
    (tmp_path / "a.txt").write_text("7, 7 and 17; 1.7 is not 177. 住在東京。東京")
    (tmp_path / "b.jsonl").write_text('{"text": "7 new things, 7 NEW things, no Yorkshire."}\n')
    assert groups(corpus=tmp_path) == [(0, 0, 1, 0), (1, 1, 1, 0), (2, 2, 1, 0), (4, 4, 1, 100)]


def test_a_table_names_the_terms_and_equal_counts_stay_together(tmp_path):
    (tmp_path / "t.csv").write_text("Term;Count\n7;1,000\n17;5\nnew york;2\nNew York;3\n東京;5\n")
    found = groups(table=tmp_path / "t.csv", out=tmp_path / "out")
    assert found == [(5, 5, 3, 0), (1000, 1000, 1, 100)]


def test_accents_match_however_they_are_stored(tmp_path):
    (tmp_path / "a.txt").write_text("Sa\u0303o, São, हिन्दी, दिन")
    assert groups(("São", "हिन्दी"), corpus=tmp_path) == [(1, 1, 1, 0), (2, 2, 1, 0)]


def test_a_column_of_terms_overrides_the_words(tmp_path):
    (tmp_path / "a.txt").write_text("red wine, red wine, red car, car")
    found = groups(
        ("7", "8"), lambda t: {"terms": "red wine|car" if t == "7" else "red car"}, corpus=tmp_path
    )
    assert found == [(1, 1, 1, 0), (2, 2, 1, 100)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("term,count\n7,many\n", "line 2: 'many' is not a count"),
        ("term,count\n7,-1\n", "is not a count"),
        ("term,count\n7,12.000\n", "is not a count"),
        ("name,size\n7,1\n", "needs the columns term and count"),
        ("term,count\nother,1\n", "nothing to compare"),
    ],
)
def test_a_table_that_cannot_serve_is_explained(tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(icl.DataError, match=message):
        groups(table=tmp_path / "t.csv")


def test_a_word_that_a_word_list_lacks_is_rare(tmp_path):
    (tmp_path / "t.csv").write_text("word,count\npeople,5000\nfrance,900\nspain,900\nperu,900\n")
    found = groups(("Tuvalu people", "France", "Spain", "Peru"), table=tmp_path / "t.csv")
    assert [group[:3] for group in found] == [(0, 0, 1), (900, 900, 3)]

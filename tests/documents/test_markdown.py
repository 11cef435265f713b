import pytest

from promptflow_icl.errors import DataError


def test_markdown_keeps_title_headings_and_front_matter(read):
    source = "---\ndate: 2024-01-02\n---\n# Guide\nHi.\n## A\n### B\nDeep.\n## Alone\n## C\nEnd."
    passages = [chunk.passage for chunk in read("docs/g.md", source)]
    assert [str(passage) for passage in passages] == [
        "Guide: Hi.",
        "Guide > A > B: Deep.",
        "Guide > Alone: Alone",
        "Guide > C: End.",
    ]
    assert passages[1].metadata == {"date": "2024-01-02", "heading": "Guide > A > B"}
    assert (passages[1].id, passages[1].source) == ("docs/g.md#2", "docs/g.md")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("---\nTitle: Real\n---\nText", "Real: Text"),
        ("---\nDescription: Use <b> tags.\n---\nText", "my notes: Use <b> tags.\n\nText"),
        ("---\nsummary: Text\nlayout: post\n---\nText, again", "my notes: Text, again"),
        ("---\ndescription: All of it.\n---\n", "my notes: All of it."),
        ("See [this](https://example.org/long) **now**.", "my notes: See this now."),
        ("Use List<String>, <script> and __init__ for 2*3*4.", None),
        ("![Logo](a.png) ![Sales fell in May](b.png)", "my notes: Sales fell in May"),
        ("<Response>\nstays", "my notes: <Response> stays"),
        ("!!! note\n    See [it](a.md).", "my notes: Note\n\nSee it."),
        ("| a | b |\n|-|-|\n| 1 | 2 |", "my notes: a | b\na: 1 | b: 2"),
        ("3. x\n4. y\n   - z", "my notes: 3. x\n4. y\n  - z"),
        ("---\nnot: [yaml\n\n---\nText", "my notes: not: [yaml\n\nText"),
        ("---\na: &x [1]\nb: *x\n\n---\nText", "my notes: a: &x [1] b: *x\n\nText"),
    ],
)
def test_markdown_loses_its_marks_and_none_of_its_words(read, source, expected):
    [chunk] = read("my_notes.md", source)
    assert str(chunk.passage) == (expected or f"my notes: {source}")


def test_a_code_block_that_fits_stays_whole(read):
    code = "def f(max_size):\n    # No heading\n\n    return a<b and *rest*"
    chunks = read("a.md", f"{'word ' * 12}\n\n```py\n{code}\n```\n\n{'word ' * 12}", limit=20)
    assert f"```\n{code}\n```" in [chunk.passage.text for chunk in chunks]


def test_links_meet_the_chunk_that_they_point_at(read):
    target = read("guide/Set up.md", "# Set up\nFirst.\n## HTTP/2 & more\n### Deep\nSecond.")
    hrefs = ["../guide/Set%20up.md", "/guide/set%20up/", "../guide/Set%20up.html#http2-more"]
    source = read("api/a.md", "".join(f"## H{n}\n[x]({href})\n" for n, href in enumerate(hrefs)))
    found = [[c.passage.text for c in target if set(c.anchors) & set(s.links)] for s in source]
    assert found == [["First."], ["First."], ["Second."]]


def test_a_link_belongs_to_the_piece_that_holds_it(read):
    first, second = read("a.md", f"{'word ' * 15}\n\n[B](b.md) {'word ' * 15}", limit=20)
    assert (first.links, second.links) == ((), ("file:b",))


def test_deep_markdown_is_refused_not_cut_off(read):
    with pytest.raises(DataError, match="nested too deeply"):
        read("a.md", ">" * 500 + " lost")


@pytest.mark.parametrize(
    "opening",
    [
        "<script> tags load code.",
        "<script>",
        "<style> comes first.",
        "<!-- check this",
        "<div><!-- check this</div>",
        "<textarea> holds lines.",
        "<title> names a page.",
        "<svg> draws.",
        "<?php opens code",
    ],
)
def test_a_tag_that_is_never_closed_hides_nothing(passages, opening):
    first, last = passages("markdown", f"{opening}\n\n## Later\n\nThe end. <!-- aside -->".encode())
    assert first.text == opening.removeprefix("<div>").removesuffix("</div>")
    assert str(last) == "file > Later: The end."


def test_a_sentence_about_a_tag_is_not_closed_by_a_later_one(text):
    source = b"<script> tags load code.\n\nThey block.\n\nEnd one with `</script>`."
    assert text("markdown", source) == source.decode().replace("`", "")


def test_closed_comments_and_scripts_are_left_out(text):
    source = b"A\n\n<!-- one\n\ntwo -->\n\n<script>\nlet a;\n\nlet b;\n</script>\n\nB"
    assert text("markdown", source) == "A\n\nB"


@pytest.mark.parametrize("note", ["Ibid.", "https://example.org/a", 'Smith "Tides"', "A long one."])
def test_a_footnote_is_kept_however_short(text, note):
    source = f"It floods.[^a]\n\n[^a]: {note}"
    assert text("markdown", source.encode()) == source


def test_toml_front_matter_is_metadata(passages):
    source = b'+++\ntitle = "Tides"\nversion = 2.10\ntags = ["sea"]\nday = 2024-05-01\n+++\nText'
    [passage] = passages("markdown", source)
    assert str(passage) == "Tides: Text"
    assert passage.metadata == {"version": "2.10", "tags": ["sea"], "day": "2024-05-01"}


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *((text, text) for text in ("3.10", "01234", "NO", "off", "12:30", "1_000", "0x1F")),
        *[("3.1", 3.1), ("-7", -7), ("true", True), ("[3.9, 3.10]", [3.9, "3.10"])],
    ],
)
def test_a_front_matter_value_is_never_respelt(passages, written, value):
    [passage] = passages("markdown", f"---\nkey: {written}\n---\nText".encode())
    assert passage.metadata == {"key": value}


@pytest.mark.parametrize("limit", range(14, 40, 5))
def test_each_piece_of_a_long_code_block_is_fenced(read, limit):
    code = [f"    step_{n} = run({n})" for n in range(40)]
    chunks = read("a.md", "\n".join(["~~~", *code, "~~~", "", "Done."]), limit=limit)
    pieces = [chunk.passage.text.removesuffix("Done.").strip("\n").split("\n") for chunk in chunks]
    pieces = [piece for piece in pieces if piece != [""]]
    assert all(piece[0] == piece[-1] == "```" for piece in pieces)
    assert [line for piece in pieces for line in piece[1:-1]] == code


def test_code_that_holds_a_fence_gets_a_longer_one(text):
    assert text("markdown", b"~~~\n```\nx\n```\n~~~") == "````\n```\nx\n```\n````"

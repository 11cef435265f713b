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
    assert code in [chunk.passage.text for chunk in chunks]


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


def test_sphinx_roles_and_directives_keep_their_text(read):
    source = (
        "Guide\n=====\n\nCall :func:`~pkg.open`, see :doc:`the API <api>`.\n\nUsage\n----\n\n"
        ".. code-block:: python\n   :caption: demo\n\n   if x:\n       y()\n\n"
        ".. py:function:: connect(url)\n\n   Opens a :class:`Link`.\n\n   :param url: Where to.\n\n"
        ".. note:: Careful.\n"
    )
    first, second = read("g.rst", source)
    assert (str(first.passage), first.links) == (
        "Guide: Call pkg.open, see the API.",
        ("file:api",),
    )
    assert str(second.passage) == (
        "Guide > Usage: if x:\n    y()\n\npy:function: connect(url)\n\nOpens a Link.\n\n"
        "param url: Where to.\n\nNote: Careful."
    )


def test_rst_includes_no_file_and_no_raw_markup(read, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("HIDDEN")
    source = (
        f"Open.\n\n.. include:: {secret}\n\n.. raw:: html\n\n   <b>HIDDEN</b>\n\n"
        f".. csv-table::\n   :file: {secret}\n\n.. literalinclude:: {secret}\n"
    )
    [chunk] = read("a.rst", source)
    assert chunk.passage.text.startswith("Open.") and "HIDDEN" not in chunk.passage.text


def test_the_last_line_of_a_long_text_file_is_kept(read):
    chunks = read("a.TXT", "\ufeff" + "Some filler words.\r\n" * 500 + "The key is 42.")
    assert chunks[0].passage.text.startswith("Some") and chunks[-1].passage.text.endswith("is 42.")


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        *(
            (f"a.{suffix}", " \n", "^empty")
            for suffix in ("md", "txt", "rst", "html", "csv", "json")
        ),
        ("a.txt", b"caf\xe9", "^not UTF-8"),
        ("a.txt", "text".encode("utf-16-le"), "^not UTF-8"),
        ("a.rst", "x" * 10_001, "10,000 characters"),
        pytest.param("a.rst", "x\n" * 1_100_000, "^too large: 2.2 MB.* 2 MB", id="large"),
        ("gone.md", None, "^No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_gives_its_reason(read, name, content, reason):
    with pytest.raises(DataError, match=reason):
        read(name, content)

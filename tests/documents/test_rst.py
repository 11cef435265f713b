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
        "Guide > Usage: ```\nif x:\n    y()\n```\n\npy:function: connect(url)\n\nOpens a Link.\n\n"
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


def test_tables_and_numbered_lists_read_as_in_html(text):
    table = (
        "+------+------+\n| Pier | Boat |\n+======+======+\n| East | Ada  |\n"
        "|      +------+\n|      | Bo   |\n+------+------+\n"
    )
    assert text("rst", f"{table}\nc. Moor.\nd. Pay.\n".encode()) == (
        "Pier | Boat\nPier: East | Boat: Ada\nPier: East | Boat: Bo\n\nc. Moor.\nd. Pay."
    )

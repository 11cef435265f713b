import pytest

from promptflow_icl.errors import DataError

ARTICLE = "<h1>Tea</h1><p>Steep it for <b>three</b>\n minutes, then pour it into a warm cup.</p>"
LINKS = "<a href='a'>Home</a> <a href='b'>Shop</a> <a href='c'>Blog</a>"


@pytest.mark.parametrize(
    "body",
    [
        f"<div><a href='in'>Sign in</a></div><main>{ARTICLE}<nav>Next</nav></main>",
        f"<article>{ARTICLE}</article><ul class='menu'>{LINKS}</ul>",
        f"<header>Site</header>{ARTICLE}<aside>{LINKS}</aside><footer>Legal</footer>",
        f"<div>{LINKS}</div>{ARTICLE}<div class='cookie-banner'>Accept</div>",
        f"<div class='sidebar'><form>{ARTICLE}</form></div><script>alert(1)</script>",
        f"</body></html>{ARTICLE}<!-- note --><p hidden>Unseen</p>",
    ],
)
def test_a_page_gives_its_article_without_the_menus(read, body):
    [chunk] = read("a.html", f"<html><head><title>Tea | Site</title></head><body>{body}")
    assert str(chunk.passage) == "Tea: Steep it for three minutes, then pour it into a warm cup."


def test_words_that_only_look_like_furniture_stay(read):
    page = f"{ARTICLE}<section id='navigation'><p>Use <span class='menu'>File</span>.</section>"
    assert read("a.html", page)[0].passage.text.endswith("Use File.")


def test_the_declared_encoding_is_used_and_else_utf8(read):
    assert read("a.htm", b"<meta charset=windows-1252><p>caf\xe9")[0].passage.text == "café"
    assert read("a.htm", "<p>café 10<sup>6</sup>")[0].passage.text == "café 10^6"


def test_the_id_around_a_heading_points_at_its_section(read):
    first, second = read("a.html", "<p>One<section id='s2'><h2>B</h2><p>Two</section>")
    assert "file:a#s2" in second.anchors and "file:a#s2" not in first.anchors


def test_deep_nesting_is_refused(read):
    with pytest.raises(DataError, match="nested too deeply"):
        read("a.html", "<div>" * 100_000 + "lost")


def test_a_saved_wikipedia_page(read, shared_data):
    chunks = read("w.html", (shared_data / "docs/mixed/wikipedia.html").read_bytes(), limit=200)
    text = " ".join(str(chunk.passage) for chunk in chunks)
    assert "Mozilla is a free-software community, created in 1998" in text
    assert not any(menu in text for menu in ("Random article", "[edit]", "Privacy policy"))
    assert "wiki:Mozilla" in chunks[0].anchors and "wiki:Netscape" in chunks[0].links


def test_a_page_inside_an_unclosed_heading_is_read_as_text(read):
    chunks = read("a.html", "<h1>Tea" + "<div>Steep it for three minutes.</div>" * 50)
    assert {chunk.passage.title for chunk in chunks} == {"a"}
    assert sum(chunk.passage.text.count("Steep") for chunk in chunks) == 50


def test_a_note_beside_the_text_stays_and_what_is_struck_out_is_marked(read):
    [chunk] = read("a.html", f"{ARTICLE}<aside>It costs<del><b> 50 </b></del>40.</aside>")
    assert chunk.passage.text.endswith("It costs ~~50~~ 40.")


def test_each_piece_of_a_long_table_names_its_columns(read):
    rows = "".join(f"<tr><td>plan{n}<td>{n}<td>{10 * n}" for n in range(99))
    *_, last = read("a.html", f"<table><tr><th>Plan<th>Monthly<th>Yearly{rows}</table>")
    assert last.passage.text.endswith("Plan: plan98 | Monthly: 98 | Yearly: 980")


@pytest.mark.parametrize(
    "body",
    [
        "<article>{article}</article><div>{kept}</div>",
        "<main>{article}</main><main>{kept}</main>",
        "<main>{article}</main><section>{kept}</section>",
        "{article}<div class='menu'>{kept}</div>",
        "{article}<div id='sidebar'>{kept}</div>",
        "{article}<aside>{kept} <a href='a'>Map</a></aside>",
        "<nav><a href='a'>Home</a>{article}{kept}",
    ],
)
def test_text_that_may_be_content_is_kept(text, body):
    page = body.format(article=ARTICLE, kept="Green tea is 3 euros.")
    assert "warm cup.\n\nGreen tea is 3 euros." in text("webpage", page.encode())


@pytest.mark.parametrize(
    ("charset", "encoding"),
    [
        ("iso-8859-1", "utf-8-sig"),
        ("iso-8859-1", "utf-8"),
        ("shift_jis", "utf-8"),
        ("iso-8859-1", "cp1252"),
        ("utf-8", "utf-16"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_was_saved_in(text, charset, encoding):
    page = f"<meta charset={charset}><p>“Café” for 3 €"
    assert text("webpage", page.encode(encoding)) == "“Café” for 3 €"


def test_an_encoding_that_nothing_states_is_not_guessed(read):
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read("a.html", "<p>Чай стоит три евро".encode("cp1251"))


@pytest.mark.parametrize(
    "page",
    [
        "<title>Tides | Port</title><main><h4>News</h4><h1>Tides</h1><p>High at six.",
        "<h4>News</h4><h1>Tides</h1><p>High at six.",
        "<title>Tides</title><p>High at six.",
    ],
)
def test_a_page_s_own_title_goes_before_its_file_s_name(passages, page):
    assert str(passages("webpage", page.encode())[-1]) == "Tides: High at six."


def test_lists_and_check_boxes_read_as_they_are_shown(text):
    page = b"<ol type=I start=3><li><input type=checkbox checked>A<li value=9><input type=radio>B"
    assert text("webpage", page) == "III. ☒ A\nIX. ☐ B"


def test_a_formula_keeps_its_fractions_powers_and_roots(text):
    power = "<msup><mi>r</mi><mn>2</mn></msup>"
    root = "<msqrt><mi>a</mi><mo>+</mo><mn>1</mn></msqrt>"
    page = f"<p>Add <math><mfrac><mn>1</mn><mn>2</mn></mfrac><mo>+</mo><mfrac>{power}{root}</mfrac>"
    assert text("webpage", page.encode()) == "Add 1/2+(r^2)/(√(a+1))"

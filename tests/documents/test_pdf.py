import pytest

from promptflow_icl.errors import DataError
from tests.documents.samples import PICTURE, lines_at, pdf, text_at

PROSE = "The harbour office opens at eight and it takes bookings until the last boat is in."
COLUMNS = [
    ["Boats leave from the north", "pier at every full hour and", "return before it gets dark."],
    [
        "Tickets are sold in the hut",
        "beside the old customs house",
        "or on board, if there is",
        "room.",
    ],
    ["Bicycles travel free on all", "sailings but the first one."],
]


def cells(rows, xs=(50, 200, 350), first_font="Plain"):
    return "".join(
        text_at(x, 700 - 16 * n, cell, font="Plain" if n else first_font)
        for n, row in enumerate(rows)
        for x, cell in zip(xs, row.split(","), strict=False)
        if cell
    )


def test_pages_count_from_one_and_scanned_ones_are_named(read, without_ocr):
    first, number, last = (text_at(50, 400, words) for words in ("First", "4", "Last"))
    content, skipped = pdf(first, PICTURE, "", PICTURE + number, last), []
    passages = [chunk.passage for chunk in read("a.pdf", content, skipped=skipped)]
    assert [(p.metadata["page"], p.text) for p in passages] == [(1, "First"), (4, "4"), (5, "Last")]
    assert [(s.source, s.reason[:19]) for s in skipped] == [("a.pdf", "pages 2, 4: scanned")]


def test_a_public_pdf_reads_as_sentences_under_its_headings(passages, shared_data):
    found = passages("pdf", (shared_data / "docs/mixed/WhatisMilvus.pdf").read_bytes())
    assert "across a wide range of environments" in found[0].text
    [acceleration] = (p for p in found if "On-disk Index" in p.text)
    assert acceleration.title == "What is Milvus? > Comprehensive Feature Set > Acceleration"


@pytest.mark.parametrize("following", ["Ingrid Holm in the spring.", "14 people.", "the mayor."])
def test_a_sentence_that_wraps_stays_one_line(text, following):
    opening = "The new pier was opened, after a year of delays, by"
    assert text("pdf", pdf(lines_at(50, 700, opening, following))) == f"{opening} {following}"


def test_short_lines_and_items_stay_apart(text):
    lines = [
        "Ingrid Holm",
        "4 Quay Street",
        "1. Bring a coat, as it gets cold at sea",
        "2. Be early",
    ]
    assert text("pdf", pdf(lines_at(50, 700, *lines))).splitlines() == lines


@pytest.mark.parametrize(
    ("head", "tail", "word"),
    [
        ("manage-", "ment", "management"),
        ("RT-", "200", "RT-200"),
        ("Anne-", "Marie", "Anne-Marie"),
        ("GPS-", "based", "GPS-based"),
        ("2019-", "2021", "2019-2021"),
        ("state-of-the-", "art", "state-of-the-art"),
        ("life-", "jacket", "life-jacket"),
        ("pre-", "and post-war", "pre- and post-war"),
    ],
)
def test_only_a_typesetter_s_hyphen_is_removed(text, head, tail, word):
    page = lines_at(50, 700, f"Wear a life-jacket. Ask the crew about {head}", f"{tail} today.")
    assert text("pdf", pdf(page)).endswith(f"about {word} today.")


@pytest.mark.parametrize(
    ("opening", "words"),
    [("Hello.", "well-known manage-ment"), ("Our management.", "wellknown management")],
)
def test_a_word_processor_s_hyphens_stay_unless_it_plainly_broke_a_word(text, opening, words):
    page = lines_at(50, 700, f"{opening} Ask about the well-", "known manage-", "ment today.")
    info = b"6 0 obj\n<</Producer(LibreOffice 7.4)>>\nendobj\ntrailer"
    content = pdf(page, trailer="/Info 6 0 R").replace(b"trailer", info)
    assert text("pdf", content).endswith(f"the {words} today.")


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("by_row", [True, False])
def test_columns_are_read_one_after_another_however_they_were_drawn(text, count, by_row):
    places = [(c, r) for c in range(count) for r in range(len(COLUMNS[c]))]
    places.sort(key=lambda place: place[::-1] if by_row else place)
    page = "".join(text_at(40 + 180 * c, 700 - 13 * r, COLUMNS[c][r]) for c, r in places)
    assert text("pdf", pdf(page)) == "\n\n".join(map(" ".join, COLUMNS[:count]))


@pytest.mark.parametrize(
    ("page", "last_row"),
    [
        (cells(["Boat,Day,Night", "Ada,4,7", "Bo,,9"]), "Boat: Bo | | Night: 9"),
        (cells(["Boat,Pier", "Ada,North", "Bo,East"], first_font="Bold"), "Boat: Bo | Pier: East"),
        (cells(["Name,Ada", "Port,Hull", "Seats,8"]), "Seats | 8"),
        (
            cells(["When do boats leave?,Every hour from nine", "Where do I pay?,At the hut"]),
            "Where do I pay? | At the hut",
        ),
        (
            cells(["Boat,Note,Seats", "Ada,New,8"])
            + text_at(50, 668, "Bo")
            + lines_at(200, 668, "Has a ramp", "For prams")
            + text_at(350, 668, "6"),
            "Boat: Bo | Note: Has a ramp For prams | Seats: 6",
        ),
    ],
)
def test_a_table_without_borders_is_read_by_row(text, page, last_row):
    assert text("pdf", pdf(page)).splitlines()[-1] == last_row


def test_borders_tell_which_cells_are_merged(text):
    rules = [(40, y, 440, y) for y in (712, 696, 664)] + [(190, 680, 440, 680)]
    rules += [(x, 712, x, 664) for x in (40, 190, 340, 440)]
    page = "".join("{} {} m {} {} l S ".format(*rule) for rule in rules)
    page += cells(["Pier,Boat,Seats", "North,Ada,8", ",Bo,6"])
    assert text("pdf", pdf(page)).splitlines()[-1] == "Pier: North | Boat: Bo | Seats: 6"


def test_headings_go_by_size_and_hold_across_pages(passages):
    first = text_at(50, 700, "Port guide", 20) + text_at(50, 660, "Tickets", 14)
    first += text_at(50, 630, PROSE) + text_at(50, 300, "Refunds", font="Bold")
    second = text_at(50, 600, PROSE) + text_at(50, 500, "Safety", 14) + text_at(50, 470, PROSE)
    assert [(p.title, p.metadata["page"], p.text) for p in passages("pdf", pdf(first, second))] == [
        ("Port guide > Tickets", 1, PROSE),
        ("Port guide > Tickets > Refunds", 2, PROSE),
        ("Port guide > Safety", 2, PROSE),
    ]


def test_running_headers_go_and_values_in_the_margins_stay(passages):
    pages = [
        text_at(50, 775, "Port of Hull, 2026")
        + text_at(400, 775, f"Invoice {5000 + n}")
        + text_at(50, 600, PROSE)
        + text_at(50, 50, f"Total: {n * n + 3} euros")
        + text_at(280, 20, f"Page {n} of 4")
        for n in range(1, 5)
    ]
    assert [passage.text for passage in passages("pdf", pdf(*pages))] == [
        f"Invoice {5000 + n}\n\n{PROSE}\n\nTotal: {n * n + 3} euros" for n in range(1, 5)
    ]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("/FT/Tx/V(Ada Holm)/Rect[120 695 300 712]", "Skipper: Ada Holm"),
        ("/FT/Ch/Ff 131072/Opt[[(h)(Holm)][(e)(Ek)]]/V(e)/Rect[120 695 300 712]", "Skipper: Ek"),
        ("/FT/Btn/V/Yes/AS/Yes/Rect[30 697 42 709]", "☒ Skipper:"),
        ("/FT/Btn/V/Off/AS/Off/Rect[30 697 42 709]", "☐ Skipper:"),
        ("/FT/Tx/V(unseen)/F 2/Rect[120 695 300 712]", "Skipper:"),
    ],
)
def test_a_form_s_value_stands_beside_its_label(text, field, expected):
    page = text_at(50, 700, "Skipper:") + text_at(50, 600, "Signed:")
    assert text("pdf", pdf(page, fields=[field])) == f"{expected}\n\nSigned:"


def test_a_value_is_read_after_a_merge_has_dropped_the_form(text):
    content = pdf(text_at(50, 700, "Skipper:"), fields=["/FT/Tx/V(Ada)/Rect[120 695 300 712]"])
    assert text("pdf", content.replace(b"/AcroForm", b"/Whatever")) == "Skipper: Ada"


def test_an_arabic_ligature_keeps_the_order_of_its_letters(text):
    # The second word has the ligature's two letters the other way round, as two glyphs.
    glyphs = ["س", "لا", "م", " ", "م", "ا", "ل"]
    codes = {glyph: chr(ord("a") + n) for n, glyph in enumerate(glyphs)} | {" ": " "}
    pairs = " ".join(f"<{ord(c):x}> <{g.encode('utf-16-be').hex()}>" for g, c in codes.items())
    cmap = f"1 begincodespacerange <00> <ff> endcodespacerange 6 beginbfchar {pairs} endbfchar"
    page = text_at(300, 700, "".join(codes[glyph] for glyph in glyphs[::-1]), font="Own")
    assert text("pdf", pdf(page, to_unicode=cmap)) == "سلام مال"


def test_a_raised_digit_is_an_exponent(text):
    page = "BT /Plain 10 Tf 50 700 Td (Up to 10) Tj /Plain 7 Tf 4 Ts (6) Tj ET"
    assert text("pdf", pdf(page)) == "Up to 10^6"


def test_a_page_that_is_turned_reads_the_same(text):
    page = lines_at(50, 500, *COLUMNS[0])
    assert text("pdf", pdf(f"0 1 -1 0 600 0 cm {page}", page_keys="/Rotate 90")) == " ".join(
        COLUMNS[0]
    )


@pytest.mark.parametrize(
    ("declared", "title"),
    [
        *((name, "file") for name in ("Document1", "Sans titre", "unspecified", "draft3.docx")),
        *((name, "file") for name in ("Microsoft Word - harbour", "PowerPoint Presentation")),
        *((name, name) for name in ("Harbour", "Guide for visiting crews")),
    ],
)
def test_a_title_that_a_program_filled_in_is_not_used(passages, declared, title):
    content = pdf(text_at(50, 700, PROSE), trailer="/Info 6 0 R")
    content = content.replace(
        b"trailer", f"6 0 obj\n<</Title({declared})>>\nendobj\ntrailer".encode()
    )
    assert passages("pdf", content)[0].title == title


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (pdf(PICTURE, PICTURE), r"^scanned.*\[ocr\]"),
        (pdf(text_at(50, 700, "x"), trailer=LOCK), "^encrypted"),
        (b"not one", "^damaged"),
    ],
    ids=["scanned", "encrypted", "damaged"],
)
def test_an_unreadable_file_gives_its_reason(text, without_ocr, content, reason):
    with pytest.raises(DataError, match=reason):
        text("pdf", content)

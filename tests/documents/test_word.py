import pytest

from promptflow_icl.errors import DataError
from tests.documents.samples import SCHEMAS, archive, relationships

NAMES = (
    f'xmlns:w="{SCHEMAS}/wordprocessingml/2006/main" xmlns:m="{SCHEMAS}/officeDocument/2006/math"'
)
STYLES = (
    '<w:style w:type="paragraph" w:styleId="Titel"><w:name w:val="Title"/></w:style>'
    '<w:style w:type="character" w:styleId="Note"><w:rPr><w:vanish/></w:rPr></w:style>'
)


def docx(body, **more):
    parts = {"styles": STYLES, **more}
    return archive(
        {
            "word/document.xml": f"<w:document {NAMES}><w:body>{body}</w:body></w:document>",
            "word/_rels/document.xml.rels": relationships(*((n, n, f"{n}.xml") for n in parts)),
            **{f"word/{n}.xml": f"<w:{n} {NAMES}>{xml}</w:{n}>" for n, xml in parts.items()},
        }
    )


def run(text, marks=""):
    return f'<w:r><w:rPr>{marks}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text, style="Normal", more=""):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/>{more}</w:pPr>{run(text)}</w:p>'


def table(*rows, first_row=""):
    def cell(text):
        merge = {"^": "<w:vMerge/>", "North": '<w:vMerge w:val="restart"/>'}.get(text, "")
        return f"<w:tc><w:tcPr>{merge}</w:tcPr>{paragraph(text.strip('^'))}</w:tc>"

    first, *rest = ("".join(map(cell, row.split(","))) for row in rows)
    lines = [f"<w:trPr>{first_row}</w:trPr>{first}", *rest]
    return f"<w:tbl>{''.join(f'<w:tr>{line}</w:tr>' for line in lines)}</w:tbl>"


def test_the_title_stands_above_the_headings(read):
    body = paragraph("Handbook", "Titel") + paragraph("Costs", "Heading1") + paragraph("a &lt;b")
    assert [str(chunk.passage) for chunk in read("a.docx", docx(body))] == [
        "Handbook > Costs: a <b"
    ]


@pytest.mark.parametrize(
    ("xml", "last_row"),
    [
        (table("Pier,Boat,Seats", "North,Ada,8", "^,Bo,6"), "Pier: North | Boat: Bo | Seats: 6"),
        (table("Pier,Boat", "East,Bo", first_row="<w:tblHeader/>"), "Pier: East | Boat: Bo"),
        (table("Name,Ada", "Port,Hull", "Seats,8"), "Seats | 8"),
    ],
)
def test_values_are_named_by_a_header_but_not_by_a_form_s_first_row(text, xml, last_row):
    assert text("word", docx(xml)).splitlines()[-1] == last_row


def test_numbers_go_on_after_other_paragraphs_and_keep_their_form(text):
    forms = [("decimal", "§ %1"), ("lowerLetter", "%2."), ("decimal", "%1.%3")]
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="4"/><w:numFmt w:val="{kind}"/>'
        f'<w:lvlText w:val="{shown}"/></w:lvl>'
        for n, (kind, shown) in enumerate(forms)
    )
    numbering = f'<w:abstractNum w:abstractNumId="1">{levels}</w:abstractNum>'
    numbering += '<w:num w:numId="7"><w:abstractNumId w:val="1"/></w:num>'
    item = '<w:numPr><w:ilvl w:val="{}"/><w:numId w:val="7"/></w:numPr>'.format
    body = "".join(paragraph(name, more=item(n)) for n, name in enumerate("ABC"))
    body += paragraph("Aside") + paragraph("D", more=item(0))
    expected = "§ 4 A\n  d. B\n    4.4 C\n\nAside\n\n§ 5 D"
    assert text("word", docx(body, numbering=numbering)) == expected


@pytest.mark.parametrize("by_style", [False, True])
def test_items_after_a_restart_count_on_from_it(text, by_style):
    level = '<w:lvl w:ilvl="{}"><w:start w:val="1"/><w:numFmt w:val="{}"/></w:lvl>'.format
    restart = '<w:lvlOverride w:ilvl="{}"><w:startOverride w:val="1"/></w:lvlOverride>'.format
    numbering = f'<w:abstractNum w:abstractNumId="1">{level(0, "decimal")}{level(1, "lowerLetter")}'
    numbering += "</w:abstractNum>" + "".join(
        f'<w:num w:numId="{id}"><w:abstractNumId w:val="1"/>{override}</w:num>'
        for id, override in [(1, ""), (2, restart(0)), (3, restart(1))]
    )
    item = '<w:numPr><w:ilvl w:val="{}"/><w:numId w:val="{}"/></w:numPr>'.format
    style = f'<w:style w:type="paragraph" w:styleId="Step"><w:pPr>{item(0, 1)}</w:pPr></w:style>'

    def step(name):
        return paragraph(name, "Step") if by_style else paragraph(name, more=item(0, 1))

    body = step("A") + step("B") + paragraph("Then") + paragraph("C", more=item(0, 2))
    body += paragraph("D", more=item(1, 3)) + paragraph("E", more=item(1, 1)) + step("F")
    shown = text("word", docx(body, numbering=numbering, styles=style))
    assert " ".join(shown.split()) == "1. A 2. B Then 1. C a. D b. E 2. F"


def field(kind):
    start = f'<w:fldChar w:fldCharType="begin"><w:ffData>{kind}</w:ffData></w:fldChar>'
    return f'<w:r>{start}</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'


@pytest.mark.parametrize(
    ("xml", "shown"),
    [
        (
            "<m:oMath><m:f><m:num><m:r><m:t>a+1</m:t></m:r></m:num>"
            "<m:den><m:r><m:t>2</m:t></m:r></m:den></m:f></m:oMath>",
            r"\frac{a+1}{2}",
        ),
        (run("10") + run("6", '<w:vertAlign w:val="superscript"/>'), "10^6"),
        ("<w:r><w:t>AB</w:t><w:noBreakHyphen/><w:t>7</w:t></w:r>", "AB-7"),
        ('<w:r><w:sym w:font="Symbol" w:char="F0B1"/><w:t>2</w:t></w:r>', "±2"),
        (f"<w:sdt><w:sdtContent>{run('☒')}</w:sdtContent></w:sdt>", "☒"),
        (field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'), "☒"),
        (field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'), "☐"),
        (
            field(
                '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Tea"/>'
                '<w:listEntry w:val="Milk"/></w:ddList>'
            ),
            "Milk",
        ),
        (f"<w:ins>{run('new')}</w:ins><w:del><w:r><w:delText>old</w:delText></w:r></w:del>", "new"),
        (run("9", '<w:vanish w:val="0"/>') + run("margin", "<w:vanish/>"), "9"),
        (run("9") + run("margin", '<w:rStyle w:val="Note"/>'), "9"),
        (run("100", "<w:strike/>"), "~~100~~"),
    ],
)
def test_a_line_reads_as_word_shows_it(text, xml, shown):
    assert text("word", docx(f"<w:p>{run('See ')}{xml}{run('.')}</w:p>")) == f"See {shown}."


def test_a_footnote_is_under_the_number_that_refers_to_it(text):
    body = f'<w:p>{run("It floods.")}<w:r><w:footnoteReference w:id="5"/></w:r></w:p>'
    note = f'<w:footnote w:id="5">{paragraph("In spring.")}</w:footnote>'
    assert text("word", docx(body, footnotes=note)) == "It floods.[1]\n\n[1] In spring."


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: b"not one", "^damaged"),
        (lambda: docx(paragraph("Half") + "<w:p>"), "^damaged"),
        (lambda: docx(paragraph("Half"), footnotes="<w:footnote>"), "^damaged"),
        (lambda: b"\xd0\xcf\x11\xe0", "^encrypted"),
        (lambda: docx(" " * 31_000_000), "unpacks to 31 MB"),
        (lambda: docx("<w:p>" * 5000 + "</w:p>" * 5000), "Excessive depth"),
    ],
)
def test_an_unreadable_file_gives_its_reason(text, content, reason):
    with pytest.raises(DataError, match=reason):
        text("word", content())

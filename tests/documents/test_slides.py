import pytest

from promptflow_icl.errors import DataError
from tests.documents.samples import LINKS, SCHEMAS, archive, relationships

NAMES = (
    f'xmlns:p="{SCHEMAS}/presentationml/2006/main" xmlns:a="{SCHEMAS}/drawingml/2006/main" '
    f'xmlns:r="{LINKS}"'
)


def shape(text, role=""):
    placeholder = f'<p:nvSpPr><p:nvPr><p:ph type="{role}"/></p:nvPr></p:nvSpPr>' if role else ""
    return f"<p:sp>{placeholder}<p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>"


def slide(shapes, tag="sld", keys=""):
    return f"<p:{tag} {NAMES} {keys}><p:cSld><p:spTree>{shapes}</p:spTree></p:cSld></p:{tag}>"


def pptx(*slides, notes="", without=""):
    """The slides' files are numbered backwards, as after moving them. The last has the notes."""
    names = [f"slides/slide{len(slides) - n}.xml" for n in range(len(slides))]
    ids = "".join(f'<p:sldId id="{256 + n}" r:id="s{n}"/>' for n in range(len(slides)))
    order = f"<p:sldIdLst>{ids}</p:sldIdLst>"
    links = ((f"s{n}", "slide", name) for n, name in enumerate(names))
    parts = {
        "_rels/.rels": relationships(("main", "officeDocument", "ppt/presentation.xml")),
        "ppt/presentation.xml": f"<p:presentation {NAMES}>{order}</p:presentation>",
        "ppt/_rels/presentation.xml.rels": relationships(*links),
        "ppt/slides/_rels/slide1.xml.rels": relationships(("n", "notesSlide", "../notes.xml")),
        "ppt/notes.xml": slide(shape(notes, "body"), "notes"),
        **{f"ppt/{name}": xml for name, xml in zip(names, slides, strict=True)},
    }
    return archive({name: xml for name, xml in parts.items() if name != without})


def test_each_slide_that_is_shown_is_a_page_under_its_own_title(read):
    deck = pptx(
        slide(shape("Up by a tenth") + shape("Sales", "title")),
        slide(shape("Old figures", "title"), keys='show="0"'),
        slide(f"<p:grpSp>{shape('Questions?')}</p:grpSp>"),
        notes="Thank the crew.",
    )
    assert [(str(c.passage), c.passage.metadata["page"]) for c in read("talk.pptx", deck)] == [
        ("talk > Sales: Up by a tenth", 1),
        ("talk: Questions?\n\nThank the crew.", 3),
    ]


def test_a_raised_digit_is_an_exponent(text):
    raised = '10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>6'
    assert text("slides", pptx(slide(shape(raised)))) == "10^6"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda: pptx(slide(shape("A")), slide("<p:sp>")), "^damaged"),
        (lambda: pptx(slide(shape("A")), slide(""), without="ppt/slides/slide1.xml"), "^damaged"),
        (lambda: pptx(slide(" " * 101_000_000)), "unpacks to 101 MB"),
    ],
)
def test_a_deck_is_read_whole_or_not_at_all(text, content, reason):
    with pytest.raises(DataError, match=reason):
        text("slides", content())

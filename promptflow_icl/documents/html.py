"""HTML as sections of plain text. Every format that has structure comes this way."""

import re
from collections.abc import Container
from io import StringIO

from lxml import etree
from lxml.html import HtmlElement, HTMLParser, document_fromstring

from promptflow_icl.documents.outline import MAX_HEADING, Section
from promptflow_icl.documents.tables import make_rows_stand_alone
from promptflow_icl.errors import DataError

MAX_DEPTH = 250
CHECK_BOXES = {False: "☐", True: "☒"}

_GAPS = ["", " ", "\n", "\n\n"]
HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LINES = {"li", "tr", "dt", "dd", "br", "caption"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "center", "details", "div", "dl", "fieldset"),
    *("figcaption", "figure", "footer", "header", "hr", "main", "ol", "p", "section", "summary"),
    *("table", "ul", *HEADINGS),
}
# MathML leaves these signs to the layout. Without them, one half would read as 12.
_FORMULAS = {"mfrac": "{}/{}", "msup": "{}^{}", "msub": "{}_{}", "msubsup": "{}_{}^{}"}
_STRUCK = {"del", "s", "strike"}
# Not <head>: where <body> is left out, the parser may put the article there.
UNSEEN = {"title", "script", "style", "template", "svg", "iframe", "annotation"}


def parse(text: str) -> HtmlElement:
    parser = HTMLParser(
        encoding="utf-8", huge_tree=True, remove_comments=True, remove_pis=True, no_network=True
    )
    # Text after a closing </body> is dropped by the parser, though browsers show it.
    text = re.sub(r"(?i)</(body|html)\s*>", "", text)
    try:
        page = document_fromstring(text.encode(errors="replace"), parser)
    except etree.ParserError as error:
        raise DataError("empty: it holds no text.") from error
    if page.xpath("/*" * (MAX_DEPTH + 1)):
        raise DataError(f"nested too deeply: the limit is {MAX_DEPTH} elements.")
    return page


def sections(root: HtmlElement, without: Container[HtmlElement] = ()) -> list[Section]:
    writer = _Writer(without)
    writer.element(root)
    writer.close_section()
    return writer.sections


def _number_items(ordered_list: HtmlElement) -> None:
    number, style = 1, ordered_list.get("type", "1")
    for index, item in enumerate(ordered_list.iterchildren("li")):
        stated = item.get("value") or ("" if index else ordered_list.get("start", ""))
        number = int(stated) if stated.isdecimal() and len(stated) < 10 else number
        item.set("data-marker", item.get("data-marker") or f"{_numeral(number, style)}. ")
        number += 1


def _numeral(number: int, style: str) -> str:
    """The number as a list of this HTML type shows it: 4, d, D, iv or IV."""
    numeral = str(number)
    if style in ("a", "A") and 0 < number <= 26:
        numeral = chr(ord("a") + number - 1)
    elif style in ("i", "I") and 0 < number < 40:
        units = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]
        numeral = "x" * (number // 10) + units[number % 10]
    return numeral.upper() if style.isupper() else numeral


class _Writer:
    """Lays elements out as text: a blank line between blocks, a line for each item or row."""

    def __init__(self, without: Container[HtmlElement]) -> None:
        self.without = without
        self.sections = [Section()]
        self.out = StringIO()
        self.gap = ""  # White space that is owed before the next word.
        self.marker = ""  # A bullet or a cell's bar, likewise.
        self.lists = self.cells = self.struck = 0
        self.in_heading = False

    def element(self, element: HtmlElement) -> None:
        tag, section = element.tag, self.sections[-1]
        if tag in UNSEEN or element in self.without:
            return
        if tag in HEADINGS and not self.in_heading and self.heading(element):
            return
        if fragment := element.get("id") or (tag == "a" and element.get("name")):
            section.fragments.append((self.out.tell() + 2, fragment))
        if tag == "a" and (href := element.get("href")):
            section.hrefs.append((self.out.tell() + len(self.gap), href))
        if tag == "pre":
            self.code(element)
            return
        if tag in _FORMULAS and len(element) == _FORMULAS[tag].count("{"):
            parts = (self.line(part, itself=True)[0] for part in element)
            self.words(_FORMULAS[tag].format(*(p if p.isalnum() else f"({p})" for p in parts)))
            return
        self.separate(tag)
        if tag == "li":
            self.marker += "  " * max(self.lists - 1, 0) + element.get("data-marker", "- ")
        elif tag in ("td", "th") and element.getprevious() is not None:
            self.gap = self.gap or " "
            self.marker += "| "
        elif tag == "table":
            make_rows_stand_alone(element, lambda cell: self.line(cell)[0])
        elif tag == "ol":
            _number_items(element)
        elif tag == "input" and element.get("type", "").lower() in ("checkbox", "radio"):
            self.words(f" {CHECK_BOXES[element.get('checked') is not None]} ")
        elif tag == "sup" and (element.text or "").lstrip("-−").isdigit():
            self.words("^")  # Or 10<sup>6</sup> would read as 106.
        elif tag == "msqrt":
            self.words("√(")
        elif tag == "img" and element.getparent().tag != "a" and not self.in_heading:
            alt = element.get("alt", "")
            self.words(f" {alt} " if len(alt.split()) > 2 else "")  # Fewer words name a logo.
        is_list, is_cell = tag in ("ul", "ol"), tag in ("td", "th")
        self.lists, self.cells = self.lists + is_list, self.cells + is_cell
        self.struck += tag in _STRUCK
        self.children(element)
        self.struck -= tag in _STRUCK
        self.lists, self.cells = self.lists - is_list, self.cells - is_cell
        if tag in ("li", "tr"):
            self.marker = ""
        elif tag == "msqrt":
            self.words(")")
        if tag != "br":
            self.separate(tag)

    def children(self, element: HtmlElement) -> None:
        self.words(element.text)
        for child in element:
            self.element(child)
            self.words(child.tail)

    def separate(self, tag: str) -> None:
        if tag in _BLOCKS or tag in _LINES:
            gap = "\n" if tag in _LINES or self.lists else "\n\n"
            self.gap = max(self.gap, " " if self.cells and tag != "tr" else gap, key=_GAPS.index)

    def words(self, text: str | None) -> None:
        if text:
            self.gap = self.gap or (" " if text[0].isspace() else "")
            # Without Markdown's marks for it, what is struck out would read as true.
            words = " ".join(text.split())
            self.write(f"~~{words}~~" if words and self.struck else words)
            self.gap = self.gap or (" " if text[-1].isspace() else "")

    def write(self, text: str) -> None:
        if text:
            if self.out.tell():
                self.out.write(self.gap)
                if self.gap == "\n\n":
                    self.sections[-1].blocks.append(self.out.tell())
            self.out.write(self.marker + text)
            self.gap = self.marker = ""

    def code(self, element: HtmlElement) -> None:
        for line_break in element.iter("br"):
            line_break.text = "\n"
        if not (code := element.text_content().rstrip().lstrip("\n")):
            return
        if self.cells or self.in_heading:
            self.words(f" {code} ")
            return
        # A fence is longer than any run of backticks inside it.
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("```+", code))])
        self.gap, self.marker = "\n\n", self.marker and f"{self.marker.rstrip()}\n"
        self.write(block := f"{fence}\n{code}\n{fence}")
        self.sections[-1].code.append((self.out.tell() - len(block), self.out.tell()))
        self.gap = "\n\n"

    def line(self, element: HtmlElement, *, itself: bool = False) -> tuple[str, Section]:
        """The element's text on one line, and its links and ids."""
        inner = _Writer(self.without)
        inner.in_heading = True
        (inner.element if itself else inner.children)(element)
        return " ".join(inner.out.getvalue().split()).rstrip("¶ "), inner.sections[0]

    def heading(self, element: HtmlElement) -> bool:
        """Open a section, unless this is a paragraph in a heading's tags."""
        heading, marks = self.line(element)
        if not 0 < len(heading) <= MAX_HEADING:
            return not heading
        previous = self.sections[-1]
        names = [element.get("id", ""), *(name for _, name in marks.fragments)]
        # An id with no text after it, as on the <section> around a heading, is the heading's.
        while previous.fragments and previous.fragments[-1][0] == self.out.tell() + 2:
            names.append(previous.fragments.pop()[1])
        self.close_section()
        level = HEADINGS[element.tag]
        section = Section(heading=heading, level=level, fragments=[(0, name) for name in names])
        section.hrefs = [(0, href) for _, href in marks.hrefs if not href.startswith("#")]
        self.sections.append(section)
        return True

    def close_section(self) -> None:
        self.sections[-1].text = self.out.getvalue()
        self.out, self.marker = StringIO(), ""

"""HTML as sections of plain text. Markdown, reStructuredText and DOCX come this way too."""

import re
from collections.abc import Container, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement, HTMLParser, document_fromstring
from w3lib.encoding import html_body_declared_encoding

from promptflow_icl.errors import DataError
from promptflow_icl.index.readers.outline import Outline, Section

MAX_DEPTH = 250

_GAPS = ["", " ", "\n", "\n\n"]
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LINES = {"li", "tr", "dt", "dd", "br", "caption"}
_BLOCKS = {
    *("address", "article", "aside", "blockquote", "center", "details", "div", "dl", "fieldset"),
    *("figcaption", "figure", "footer", "header", "hr", "main", "ol", "p", "section", "summary"),
    *("table", "ul"),
}
_UNSEEN = {"head", "script", "style", "template", "svg", "iframe", "annotation"}
_CONTROLS = {"nav", "select", "noscript", "dialog"}
_FURNITURE_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog"}
# Classes and ids of the boxes around an article, and of the marks that generators put in it.
_BOXES = re.compile(
    r"((site|page|main|top)[-_]?)?(nav|navbar|navigation|menu|sidebar|footer|breadcrumbs?)"
    r"|cookies?[-_]?(banner|notice|consent|bar)|toc|navbox|printfooter|catlinks|sitesub",
    re.IGNORECASE,
)
_MARKS = {
    *("headerlink", "linenos", "noprint", "skip-link", "sr-only"),
    *("mw-cite-backlink", "mw-editsection", "mw-jump", "mw-jump-link"),
}


def read_page(path: Path) -> Outline:
    """The article of a web page, without the menus around it."""
    data = path.read_bytes()
    try:
        text = data.decode(html_body_declared_encoding(data) or "utf-8")
    except UnicodeDecodeError as error:
        raise DataError("not UTF-8 or the encoding that it declares. Save it as UTF-8.") from error
    page = parse(text.removeprefix("\ufeff"))
    # A lone <article> may be a teaser, and a wrapper may be called "sidebar": size tells.
    articles = page.xpath("//article[not(ancestor::article)]")
    lone = articles if len(articles) == 1 and _size(articles[0]) > _size(page) / 3 else []
    article, *_ = page.xpath("//main[not(@hidden)] | //*[@role='main']") or lone or [page]
    outline = Outline(sections(article, without=set(_furniture(article))))
    if sum(section.level == 1 for section in outline.sections) != 1:
        outline.title = " ".join(page.xpath("string(//head/title)").split())
    outline.url = page.xpath("string(//link[@rel='canonical']/@href)")
    return outline


def _size(element: HtmlElement) -> int:
    texts = element.xpath(".//text()[not(parent::script or parent::style)]", smart_strings=False)
    return sum(len(text.strip()) for text in texts)


def _furniture(article: HtmlElement) -> Iterator[HtmlElement]:
    """The menus, banners and footers inside the element."""
    half, begun = _size(article) / 2, article.tag != "html"
    walk = etree.iterwalk(article, events=("start",))
    for _, element in islice(walk, 1, None):
        if (
            element.tag in _CONTROLS
            or element.get("role") in _FURNITURE_ROLES
            or (
                (_is_named_as_furniture(element) or (not begun and _is_link_bar(element)))
                and _size(element) <= half
            )
        ):
            yield element
            walk.skip_subtree()
        else:
            begun = begun or element.tag in _HEADINGS


def _is_link_bar(element: HtmlElement) -> bool:
    if element.tag not in ("div", "ul", "td"):
        return False
    inside = list(islice(element.iter(), 100))  # A longer menu is found list by list.
    links = [part.text_content().strip() for part in inside if part.tag == "a"]
    if len(inside) == 100 or len(links) < 3 or any(part.tag in ("h1", "p") for part in inside):
        return False
    return len("".join(links)) >= 0.8 * _size(element)


def _is_named_as_furniture(element: HtmlElement) -> bool:
    tag, classes = element.tag, element.get("class", "").split()
    if element.get("hidden") is not None or not _MARKS.isdisjoint(classes):
        return True
    if tag in ("header", "footer", "aside"):
        in_article = element.xpath("ancestor::*[self::article|self::main|self::section or @role]")
        return not in_article and not (tag == "header" and element.xpath(".//h1[not(a)]"))
    if tag not in ("div", "ul", "ol", "table", "td"):
        return tag == "sup" and "reference" in classes
    # The id of a section is made from its heading, which may be "Navigation".
    names = classes if "section" in classes else [*classes, element.get("id", "")]
    return any(map(_BOXES.fullmatch, names))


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


class _Writer:
    """Lays elements out as text: a blank line between blocks, a line for each item or row."""

    def __init__(self, without: Container[HtmlElement]) -> None:
        self.without = without
        self.sections = [Section()]
        self.out = StringIO()
        self.gap = ""  # White space that is owed before the next word.
        self.marker = ""  # A bullet or a cell's bar, likewise.
        self.lists = self.cells = 0
        self.in_heading = False

    def element(self, element: HtmlElement) -> None:
        tag, section = element.tag, self.sections[-1]
        if tag in _UNSEEN or element in self.without:
            return
        if tag in _HEADINGS and not self.in_heading:
            self.heading(element)
            return
        if fragment := element.get("id") or (tag == "a" and element.get("name")):
            section.fragments.append((self.out.tell() + 2, fragment))
        if tag == "a" and (href := element.get("href")):
            section.hrefs.append((self.out.tell() + len(self.gap), href))
        if tag == "pre":
            self.code(element)
            return
        self.separate(tag)
        if tag == "li":
            self.marker += "  " * max(self.lists - 1, 0) + element.get("data-marker", "- ")
        elif tag in ("td", "th") and element.getprevious() is not None:
            self.gap = self.gap or " "
            self.marker += "| "
        elif tag == "ol":
            start = element.get("start", "")
            first = int(start) if start.isdecimal() and len(start) < 10 else 1
            for number, item in enumerate(element.iterchildren("li"), first):
                item.set("data-marker", f"{number}. ")
        elif tag == "sup" and (element.text or "").lstrip("-−").isdigit():
            self.words("^")  # Or 10<sup>6</sup> would read as 106.
        elif tag == "img" and element.getparent().tag != "a" and not self.in_heading:
            alt = element.get("alt", "")
            self.words(f" {alt} " if len(alt.split()) > 2 else "")  # Fewer words name a logo.
        is_list, is_cell = tag in ("ul", "ol"), tag in ("td", "th")
        self.lists, self.cells = self.lists + is_list, self.cells + is_cell
        self.children(element)
        self.lists, self.cells = self.lists - is_list, self.cells - is_cell
        if tag in ("li", "tr"):
            self.marker = ""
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
            self.gap = self.gap or " " * text[0].isspace()
            self.write(" ".join(text.split()))
            self.gap = self.gap or " " * text[-1].isspace()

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
        self.gap = "\n\n"
        self.write(element.text_content().rstrip().lstrip("\n"))
        self.gap = "\n\n"

    def heading(self, element: HtmlElement) -> None:
        inner = _Writer(self.without)
        inner.in_heading = True
        inner.children(element)
        if not (heading := " ".join(inner.out.getvalue().split()).rstrip("¶ ")):
            return
        marks, previous = inner.sections[0], self.sections[-1]
        names = [element.get("id", ""), *(name for _, name in marks.fragments)]
        # An id with no text after it, as on the <section> around a heading, is the heading's.
        while previous.fragments and previous.fragments[-1][0] == self.out.tell() + 2:
            names.append(previous.fragments.pop()[1])
        self.close_section()
        level = 0 if "docx-title" in element.classes else _HEADINGS[element.tag]
        section = Section(heading=heading, level=level, fragments=[(0, name) for name in names])
        section.hrefs = [(0, href) for _, href in marks.hrefs if not href.startswith("#")]
        self.sections.append(section)

    def close_section(self) -> None:
        self.sections[-1].text = self.out.getvalue()
        self.out, self.marker = StringIO(), ""

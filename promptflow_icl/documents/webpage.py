"""The article of a web page, without the menus around it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from lxml import etree
from lxml.html import HtmlElement
from w3lib.encoding import html_body_declared_encoding

from promptflow_icl.documents.html import HEADINGS, parse, sections
from promptflow_icl.documents.outline import Outline
from promptflow_icl.errors import DataError

_CONTROLS = {"nav", "select", "noscript", "dialog"}
_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog"}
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
    data = path.read_bytes()
    try:
        text = data.decode(html_body_declared_encoding(data) or "utf-8")
    except UnicodeDecodeError as error:
        raise DataError("not UTF-8 or the encoding that it declares. Save it as UTF-8.") from error
    page = parse(text.removeprefix("\ufeff"))
    size = _sizes(page)
    # A lone <article> may be a teaser, and a wrapper may be called "sidebar": size tells.
    articles = page.xpath("//article[not(ancestor::article)]")
    lone = articles if len(articles) == 1 and size[articles[0]] > size[page] / 3 else []
    article, *_ = page.xpath("//main[not(@hidden)] | //*[@role='main']") or lone or [page]
    outline = Outline(sections(article, without=set(_furniture(article, size))))
    if sum(section.level == 1 for section in outline.sections) != 1:
        outline.title = " ".join(page.xpath("string(//head/title)").split())
    outline.url = page.xpath("string(//link[@rel='canonical']/@href)")
    return outline


def _sizes(page: HtmlElement) -> Counter[HtmlElement]:
    """How many characters of text each element holds."""
    size = Counter[HtmlElement]()
    for _, element in etree.iterwalk(page):
        if element.tag not in ("script", "style"):
            size[element] += len((element.text or "").strip())
        size[element.getparent()] += size[element] + len((element.tail or "").strip())
    return size


def _furniture(article: HtmlElement, size: Counter[HtmlElement]) -> Iterator[HtmlElement]:
    """The menus, banners and footers inside the element."""
    begun = article.tag != "html"
    walk = etree.iterwalk(article, events=("start",))
    for _, element in islice(walk, 1, None):
        is_box = _is_named_as_furniture(element) or (not begun and _is_link_bar(element, size))
        is_control = element.tag in _CONTROLS or element.get("role") in _ROLES
        if is_control or (is_box and size[element] <= size[article] / 2):
            yield element
            walk.skip_subtree()
        else:
            begun = begun or element.tag in HEADINGS


def _is_link_bar(element: HtmlElement, size: Counter[HtmlElement]) -> bool:
    if element.tag not in ("div", "ul", "td"):
        return False
    inside = list(islice(element.iter(), 100))  # A longer menu is found list by list.
    links = [size[part] for part in inside if part.tag == "a"]
    if len(inside) == 100 or len(links) < 3 or any(part.tag in ("h1", "p") for part in inside):
        return False
    return sum(links) >= 0.8 * size[element]


def _is_named_as_furniture(element: HtmlElement) -> bool:
    tag, classes = element.tag, element.get("class", "").split()
    if element.get("hidden") is not None or not _MARKS.isdisjoint(classes):
        return True
    # An aside with no link is a note or a warning, and no sidebar.
    if tag in ("header", "footer") or (tag == "aside" and element.find(".//a") is not None):
        in_article = element.xpath("ancestor::*[self::article|self::main|self::section or @role]")
        return not in_article and not (tag == "header" and element.xpath(".//h1[not(a)]"))
    if tag not in ("div", "ul", "ol", "table", "td"):
        return tag == "sup" and "reference" in classes
    # The id of a section is made from its heading, which may be "Navigation".
    names = classes if "section" in classes else [*classes, element.get("id", "")]
    return any(map(_BOXES.fullmatch, names))

"""The article of a web page, without the menus around it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from bs4.dammit import UnicodeDammit
from lxml import etree
from lxml.html import HtmlElement
from w3lib.encoding import html_body_declared_encoding

from promptflow_icl.documents.html import HEADINGS, UNSEEN, parse, sections
from promptflow_icl.documents.outline import Outline
from promptflow_icl.errors import DataError

_CONTROLS = {"nav", "select", "noscript", "dialog"}
_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog"}
# Classes and ids. A "menu" may be a restaurant's, so those count only if they are mostly links.
_MENUS = re.compile(
    r"(?i)((site|page|main|top)[-_]?)?(nav|navbar|navigation|menu|sidebar|breadcrumbs?)|toc"
)
_NOTICES = re.compile(
    r"(?i)((site|page|main)[-_]?)?footer|cookies?[-_]?(banner|notice|consent|bar)"
    r"|navbox|printfooter|catlinks|sitesub"
)
# What generators put into an article.
_MARKS = {
    *("headerlink", "linenos", "noprint", "skip-link", "sr-only"),
    *("mw-cite-backlink", "mw-editsection", "mw-jump", "mw-jump-link"),
}


def read(content: bytes) -> Outline:
    page = parse(decode_page(content))
    outline = Outline(sections(page, without=set(_boilerplate(page))))
    levels = [section.level for section in outline.sections if section.heading]
    top = [section.heading for section in outline.sections if section.level == 1]
    if len(top) != 1 or levels[0] != 1:
        declared = " ".join(page.xpath("string(//title[not(ancestor::svg)])").split())
        outline.title = (
            top[0] if len(top) == 1 and (top[0] in declared or not declared) else declared
        )
    outline.url = page.xpath("string(//link[@rel='canonical']/@href)")
    return outline


def decode_page(content: bytes) -> str:
    # UTF-8 goes first: editors save a page so and leave its old charset line in.
    declared = [*filter(None, [html_body_declared_encoding(content)])]
    page = UnicodeDammit(content, user_encodings=["utf-8", *declared], is_html=True)
    stated = "utf-8", *declared, page.detector.sniffed_encoding
    if page.original_encoding not in stated or page.contains_replacement_characters:
        raise DataError("not UTF-8 or the encoding that it declares. Save it as UTF-8.")
    return page.unicode_markup or ""


class _Sizes:
    """How many characters of text each element holds, and how many of them are in links."""

    def __init__(self, page: HtmlElement) -> None:
        self.text, self.linked = Counter[HtmlElement](), Counter[HtmlElement]()
        for _, element in etree.iterwalk(page):
            if element.tag in UNSEEN:
                self.text[element] = 0
            else:
                self.text[element] += len((element.text or "").strip())
            if element.tag == "a" and element.get("href") is not None:
                self.linked[element] = self.text[element]
            parent = element.getparent()
            self.text[parent] += self.text[element] + len((element.tail or "").strip())
            self.linked[parent] += self.linked[element]

    def link_share(self, element: HtmlElement) -> float:
        return self.linked[element] / max(self.text[element], 1)


def _boilerplate(page: HtmlElement) -> Iterator[HtmlElement]:
    """The page's menus, banners and footers. What may be content is not among them."""
    sizes = _Sizes(page)
    mains = set(page.xpath("//main | //*[@role='main']"))
    around_main = {above for main in mains for above in (main, *main.iterancestors())}
    walk = etree.iterwalk(page, events=("start", "end"))
    open_mains, seen_heading = 0, False
    for event, element in walk:
        if element in mains:
            open_mains += 1 if event == "start" else -1
        if event == "end" or (element in around_main and element.get("hidden") is None):
            continue
        links = sizes.link_share(element)
        # A wrapper that is misnamed or never closed may hold the article.
        is_minor = sizes.text[element] <= sizes.text[page] / 2 or links >= 0.5
        before_or_after = not open_mains if mains else not seen_heading
        is_link_bar = before_or_after and links >= 0.8 and _is_link_bar(element, bool(mains))
        if is_minor and (is_link_bar or _is_marked_as_boilerplate(element, links)):
            yield element
            walk.skip_subtree()
        else:
            seen_heading = seen_heading or element.tag in HEADINGS


def _is_link_bar(element: HtmlElement, outside_main: bool) -> bool:
    if element.tag not in ("div", "ul", "td") or element.find(".//h1") is not None:
        return False
    several = len(list(islice(element.iter("a"), 3))) == 3
    return outside_main or (several and element.find(".//p") is None)


def _is_marked_as_boilerplate(element: HtmlElement, link_share: float) -> bool:
    tag, classes = element.tag, element.get("class", "").split()
    if tag in _CONTROLS or element.get("role") in _ROLES:
        return True
    if element.get("hidden") is not None or not _MARKS.isdisjoint(classes):
        return True
    # An aside with few links is a note or a warning, and no sidebar.
    if tag in ("header", "footer") or (tag == "aside" and link_share >= 0.5):
        within = "ancestor::*[self::article|self::main|self::section or @role]"
        return not element.xpath(within) and not (
            tag == "header" and element.xpath(".//h1[not(a)]")
        )
    if tag not in ("div", "ul", "ol", "table", "td"):
        return tag == "sup" and "reference" in classes
    # The id of a section is made from its heading, which may be "Navigation".
    names = classes if "section" in classes else [*classes, element.get("id", "")]
    is_menu = link_share >= 0.5 and any(map(_MENUS.fullmatch, names))
    return is_menu or any(map(_NOTICES.fullmatch, names))

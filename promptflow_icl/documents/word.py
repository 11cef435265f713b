"""Word files."""

import re

import anydoc
from lxml import etree
from mammoth.docx.dingbats import dingbats

from promptflow_icl.documents import html
from promptflow_icl.documents.office import document_html, parse_xml, reporting_damage, xml_parts
from promptflow_icl.documents.outline import Outline
from promptflow_icl.files import zipped

_NAMES = {"w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main"}
_W = f"{{{_NAMES['w']}}}"
_ON = "[not(@w:val = '0' or @w:val = 'false' or @w:val = 'off')]"


def _xpath(path: str) -> etree.XPath:
    return etree.XPath(path, namespaces=_NAMES)


_IS_HIDDEN = _xpath(f"w:rPr/w:vanish{_ON}")
_HIDDEN_STYLES = _xpath(f"w:style[w:rPr/w:vanish{_ON}]/@w:styleId")
_TITLE_STYLES = _xpath("w:style[w:name/@w:val = 'Title']/@w:styleId")
_STYLES_OF_RUN = _xpath("w:rPr/w:rStyle/@w:val | ../w:pPr/w:pStyle/@w:val")
_RAISED = _xpath("//w:r[w:rPr/w:vertAlign/@w:val = 'superscript']/w:t")
_HEADER_RUNS = _xpath(f"//w:tr[w:trPr/w:tblHeader{_ON}]//w:r")
_FORM_FIELDS = _xpath("//w:r/w:fldChar/w:ffData/*[self::w:checkBox or self::w:ddList]")
_IS_TICKED = _xpath(f"w:checked{_ON} | w:default{_ON}[not(../w:checked)]")
_LISTS, _LISTED_STYLES = _xpath("w:num"), _xpath("w:style[w:pPr/w:numPr]")
_ABSTRACT_LIST = _xpath("string(w:abstractNumId/@w:val)")
_STYLE = _xpath("string(w:pStyle/@w:val)")
_LIST, _LEVEL = _xpath("string(w:numPr/w:numId/@w:val)"), _xpath("string(w:numPr/w:ilvl/@w:val)")
_CHOSEN = _xpath("string(w:listEntry[1 + sum(../w:result/@w:val)]/@w:val)")


def read(content: bytes) -> Outline:
    with reporting_damage("a Word file"):
        roots = {name: parse_xml(part) for name, part in xml_parts(content).items() if part}
        hidden_styles = {style for root in roots.values() for style in _HIDDEN_STYLES(root)}
        for root in roots.values():
            _prepare(root, hidden_styles)
        _continue_restarted_lists(list(roots.values()))
        prepared = zipped({name: etree.tostring(root) for name, root in roots.items()})
        sections = html.sections(html.parse(document_html(anydoc.to_document(prepared, "docx"))))
    titles = _titles(list(roots.values()))
    for section in sections:
        if section.heading in titles:
            section.level = 0  # anydoc ranks the Title style with Heading 1.
    return Outline(sections)


def _titles(roots: list[etree._Element]) -> set[str]:
    styles = {style for root in roots for style in _TITLE_STYLES(root)}
    marks = (mark for root in roots for mark in root.iter(f"{_W}pStyle"))
    paragraphs = (mark.getparent().getparent() for mark in marks if mark.get(f"{_W}val") in styles)
    return {" ".join("".join(paragraph.itertext(f"{_W}t")).split()) for paragraph in paragraphs}


def _continue_restarted_lists(roots: list[etree._Element]) -> None:
    """Word's "Restart at 1" moves one item to a new list. Those after it count on from that one."""
    lists = {each.get(f"{_W}numId"): each for root in roots for each in _LISTS(root)}
    styles = {s.get(f"{_W}styleId"): s.find(f"{_W}pPr") for r in roots for s in _LISTED_STYLES(r)}
    counting: dict[tuple[str, str], str] = {}
    for paragraph in [found for root in roots for found in root.iterfind(f".//{_W}p/{_W}pPr")]:
        style = styles.get(_STYLE(paragraph), paragraph)
        own, level = _LIST(paragraph) or _LIST(style), _LEVEL(paragraph) or _LEVEL(style) or "0"
        if own not in lists:
            continue
        abstract, restarts = _ABSTRACT_LIST(lists[own]), lists[own].find(f"{_W}lvlOverride")
        latest = own if restarts is not None else counting.get((abstract, level), own)
        counting |= {(abstract, deeper): latest for deeper in "012345678" if deeper >= level}
        if latest != own:
            etree.strip_elements(paragraph, f"{_W}numPr")
            numbering = etree.SubElement(paragraph, f"{_W}numPr")
            for tag, value in ("ilvl", level), ("numId", latest):
                etree.SubElement(numbering, f"{_W}{tag}", {f"{_W}val": value})


def _prepare(root: etree._Element, hidden_styles: set[str]) -> None:
    """Make the XML say in plain text what Word shows, where anydoc would read it otherwise."""
    for run in root.findall(f".//{_W}r"):
        if _IS_HIDDEN(run) or not hidden_styles.isdisjoint(_STYLES_OF_RUN(run)):
            run.clear()
    for style in root.findall(f".//{_W}pStyle"):  # Word knows these even where a file omits them.
        if heading := re.fullmatch(r"Heading([1-6])", style.get(f"{_W}val", "")):
            style.addnext(
                style.makeelement(f"{_W}outlineLvl", {f"{_W}val": str(int(heading[1]) - 1)})
            )
    for text in _RAISED(root):
        if (text.text or "").strip().lstrip("-−").isdigit():
            text.text = f"^{text.text}"
    for run in _HEADER_RUNS(root):
        if run.find(f"{_W}rPr") is None:
            run.insert(0, run.makeelement(f"{_W}rPr"))
        run.find(f"{_W}rPr").insert(0, run.makeelement(f"{_W}b"))
    for hyphen in root.findall(f".//{_W}noBreakHyphen"):
        hyphen.tag, hyphen.text = f"{_W}t", "-"
    for symbol in root.findall(f".//{_W}sym"):
        code = int(symbol.get(f"{_W}char", "0")[-2:], 16)
        symbol.tag, symbol.text = f"{_W}t", chr(dingbats.get((symbol.get(f"{_W}font"), code), 32))
    for field in _FORM_FIELDS(root):
        is_box = field.tag == f"{_W}checkBox"
        shown = html.CHECK_BOXES[bool(_IS_TICKED(field))] if is_box else _CHOSEN(field)
        next(field.iterancestors(f"{_W}r")).addprevious(run := field.makeelement(f"{_W}r"))
        etree.SubElement(run, f"{_W}t").text = shown

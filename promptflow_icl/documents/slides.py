"""PowerPoint files: a page a slide, with its speaker's notes."""

import posixpath
from copy import deepcopy

import anydoc
from lxml import etree

from promptflow_icl.documents import html
from promptflow_icl.documents.office import (
    HtmlWriter,
    parse_xml,
    plain_text,
    reporting_damage,
    xml_parts,
)
from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.errors import DataError
from promptflow_icl.files import zipped

_SCHEMAS = "http://schemas.openxmlformats.org"
_ID = f"{{{_SCHEMAS}/officeDocument/2006/relationships}}id"
# anydoc runs the slides together, so each starts with a shape that says only this.
_NEW_SLIDE = "\U0010fffd"
_MARKER = parse_xml(
    f'<sp xmlns="{_SCHEMAS}/presentationml/2006/main"><txBody>'
    f'<p xmlns="{_SCHEMAS}/drawingml/2006/main"><r><t>{_NEW_SLIDE}</t></r></p>'
    "</txBody></sp>".encode()
)


def read(content: bytes) -> Outline:
    with reporting_damage("a PowerPoint file"):
        parts = xml_parts(content, 100)
        shown = [_mark(parts, name) for name in _slide_names(parts)]
        document = anydoc.to_document(zipped(parts), "pptx")
    slides: list[list[anydoc.Block]] = []
    for block in document.blocks:
        if plain_text(block.content) == _NEW_SLIDE:
            slides.append([])
        elif slides:
            slides[-1].append(block)
    if len(slides) != len(shown):
        raise DataError(f"damaged: only {len(slides)} of its {len(shown)} slides can be read.")
    numbered = enumerate(slides, 1)
    return Outline([_section(blocks, page) for page, blocks in numbered if shown[page - 1]])


def _slide_names(parts: dict[str, bytes]) -> list[str]:
    links = parse_xml(parts["ppt/_rels/presentation.xml.rels"])
    targets = {link.get("Id"): posixpath.join("/ppt", link.get("Target", "")) for link in links}
    slides = parse_xml(parts["ppt/presentation.xml"]).iterfind("{*}sldIdLst/{*}sldId")
    return [posixpath.normpath(targets[slide.get(_ID)]).lstrip("/") for slide in slides]


def _mark(parts: dict[str, bytes], name: str) -> bool:
    """Mark the start of a slide, and tell whether the slide is shown."""
    slide = parse_xml(parts[name])
    for shapes in slide.iterfind("{*}cSld/{*}spTree"):
        shapes.insert(0, deepcopy(_MARKER))
    for text in slide.iterfind(".//{*}rPr[@baseline]/../{*}t"):
        is_raised = text.getparent().find("{*}rPr").get("baseline")[:1] not in ("-", "0")
        if is_raised and (text.text or "").strip().lstrip("-−").isdigit():
            text.text = f"^{text.text}"
    parts[name] = etree.tostring(slide)
    return slide.get("show") not in ("0", "false")


def _section(blocks: list[anydoc.Block], page: int) -> Section:
    """A slide's title heads all of it, wherever that shape comes."""
    titles = [plain_text(block.content) for block in blocks if block.kind == "heading"]
    body = HtmlWriter({}).blocks([block for block in blocks if block.kind != "heading"])
    [section] = html.sections(html.parse(f"<body>{body}"))
    section.heading, section.level, section.page = " ".join(" ".join(titles).split()), 2, page
    return section

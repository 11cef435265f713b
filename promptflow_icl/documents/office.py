"""What Word, PowerPoint and Excel files share: anydoc parses them, and its blocks become HTML."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

import anydoc
from lxml import etree

from promptflow_icl.documents.html import CHECK_BOXES
from promptflow_icl.errors import DataError
from promptflow_icl.files import unzip
from promptflow_icl.tabular.headers import starts_with_header

MAX_UNPACKED_MEGABYTES = 30
OLD_OR_ENCRYPTED = b"\xd0\xcf\x11\xe0"

_LIST_TYPES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


@contextmanager
def reporting_damage(kind: str) -> Iterator[None]:
    """Turn the errors of the zip file, its XML or its converter into a reason to skip it."""
    try:
        yield
    except anydoc.EncryptedError as error:
        raise DataError("encrypted. Save a copy without the password.") from error
    except anydoc.ResourceLimitError as error:
        raise DataError(f"too large: {error}. Split it.") from error
    except (anydoc.ConvertError, zipfile.BadZipFile, zlib.error, etree.Error, KeyError) as error:
        raise DataError(f"damaged, or not {kind} ({error}).") from error


def xml_parts(content: bytes, max_megabytes: int = MAX_UNPACKED_MEGABYTES) -> dict[str, bytes]:
    """The file without its pictures."""
    if content.startswith(OLD_OR_ENCRYPTED):
        raise DataError("encrypted, or in an old format. Save it in today's, with no password.")
    return unzip(content, (".xml", ".rels"), max_megabytes)


def parse_xml(part: bytes) -> etree._Element:
    return etree.fromstring(part, etree.XMLParser(resolve_entities=False))


def document_html(document: anydoc.Document) -> str:
    """Its blocks, then its footnotes under the numbers that the text refers to them by."""
    writer = HtmlWriter({note.id: number for number, note in enumerate(document.notes, 1)})
    notes = (
        f'<li data-marker="[{number}] ">{writer.blocks(note.blocks)}</li>'
        for number, note in enumerate(document.notes, 1)
    )
    return f"{writer.blocks(document.blocks)}<ul>{''.join(notes)}</ul>"


def cell_texts(table: anydoc.Table) -> list[list[str]]:
    """Each row's text. A cell that is merged downwards is in every row that it covers."""
    rows: list[list[str]] = []
    for slots in table.grid:
        rows.append(row := [])
        for slot in slots:
            if cell := slot.cell:
                row.append("\n".join(plain_text(block.content) for block in cell.blocks).strip())
            else:
                is_below = slot.origin_col == len(row) and slot.origin_row is not None
                row.append(rows[slot.origin_row or 0][len(row)] if is_below else "")
    return rows


def plain_text(inlines: list[anydoc.Inline] | None) -> str:
    return "".join(
        "\n" if inline.kind == "line_break" else inline.text or plain_text(inline.content)
        for inline in inlines or ()
    )


class HtmlWriter:
    def __init__(self, note_numbers: dict[str, int]) -> None:
        self.note_numbers = note_numbers

    def blocks(self, blocks: list[anydoc.Block]) -> str:
        return "".join(map(self.block, blocks))

    def block(self, block: anydoc.Block) -> str:
        if table := block.table:
            return self.table(table)
        if listed := block.list:
            tag = "ul" if listed.marker == "bullet" else "ol"
            numbering = f'start="{listed.start}" type="{_LIST_TYPES.get(listed.marker, "1")}"'
            return f"<{tag} {numbering}>{''.join(map(self.item, listed.items))}</{tag}>"
        if block.kind == "heading":
            tag = f"h{min(block.level or 1, 6)}"
            return f'<{tag} id="{escape(block.anchor or "")}">{self.inlines(block.content)}</{tag}>'
        if block.kind == "code_block":
            return f"<pre>{escape(block.text or '')}</pre>"
        inner = escape(block.text or "") + self.inlines(block.content)
        return f"<div>{inner}{self.blocks(block.blocks or [])}</div>"

    def item(self, item: anydoc.ListItem) -> str:
        marker = f' data-marker="{escape(item.marker_label)} "' if item.marker_label else ""
        return f"<li{marker}>{self.blocks(item.blocks)}</li>"

    def table(self, table: anydoc.Table) -> str:
        rows = [[cell for slot in slots if (cell := slot.cell)] for slots in table.grid]
        header_rows = _count_header_rows(table, rows) if rows else 0
        html = []
        for index, row in enumerate(rows):
            tag = "th" if index < header_rows else "td"
            html.append("<tr>")
            for cell in row:
                spans = f'rowspan="{cell.row_span}" colspan="{cell.col_span}"'
                html.append(f"<{tag} {spans}>{self.blocks(cell.blocks)}</{tag}>")
        return f"<table>{''.join(html)}</table>"

    def inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self.inline, inlines or ()))

    def inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "link":
                target = inline.target
                href = "#" * (target.kind == "anchor") + target.value if target else ""
                return f'<a href="{escape(href)}">{self.inlines(inline.content)}</a>'
            case "anchor":
                return f'<a id="{escape(inline.anchor or "")}"></a>'
            case "image":
                return f'<img alt="{escape(inline.alt or "")}">'
            case "note_ref":
                return f"[{self.note_numbers.get(inline.note_id or '', '?')}]"
            case "checkbox":
                return f" {CHECK_BOXES[bool(inline.checked)]} "
            case "line_break":
                return "<br>"
        text = escape(inline.text or "")
        return f"<del>{text}</del>" if inline.style and inline.style.strike else text


def _count_header_rows(table: anydoc.Table, rows: list[list[anydoc.Cell]]) -> int:
    """anydoc takes nearly any first row for a header, even a form's first label and value."""

    def is_bold(row: list[anydoc.Cell]) -> bool:
        inlines = (i for cell in row for block in cell.blocks for i in block.content or ())
        styles = [i.style.bold for i in inlines if i.style and (i.text or "").strip()]
        return bool(styles) and all(styles)

    bold_rows = next((index for index, row in enumerate(rows) if not is_bold(row)), 0)
    if bold_rows:
        return bold_rows
    texts = cell_texts(table)
    return int(starts_with_header(texts, likely=table.header_rows > 0 and len(texts[0]) > 2))

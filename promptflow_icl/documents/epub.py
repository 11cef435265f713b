"""EPUB books: their chapters, in reading order."""

import posixpath
import re
from urllib.parse import unquote

from promptflow_icl.documents import html
from promptflow_icl.documents.office import parse_xml, reporting_damage
from promptflow_icl.documents.outline import PLACEHOLDER_TITLE, Outline
from promptflow_icl.documents.webpage import decode_page
from promptflow_icl.errors import DataError
from promptflow_icl.files import unzip

MAX_UNPACKED_MEGABYTES = 50

# To an HTML parser, XHTML's <title/> or <script/> would hold the rest of the chapter.
_SELF_CLOSED = re.compile(r"<(?!br\b)([a-z]\w*+)(\s[^<>]*)?/>")


def read(content: bytes) -> Outline:
    with reporting_damage("an EPUB book"):
        parts = unzip(content, (".xml", ".opf", "html", ".htm", ".svg"), MAX_UNPACKED_MEGABYTES)
        container = parse_xml(parts["META-INF/container.xml"])
        package_name = container.xpath("string(//*[local-name() = 'rootfile']/@full-path)")
        package, folder = parse_xml(parts[package_name]), posixpath.dirname(package_name)
        names = {
            item.get("id"): posixpath.normpath(
                posixpath.join(folder, unquote(item.get("href", "")))
            )
            for item in package.iter("{*}item")
        }
        order = dict.fromkeys(names[entry.get("idref")] for entry in package.iter("{*}itemref"))
        encryption = parse_xml(parts.get("META-INF/encryption.xml", b"<none/>"))
        if any(unquote(uri) in order for uri in encryption.xpath("//@URI")):
            raise DataError("encrypted: it is protected by DRM.")
        chapters = [parts[name] for name in order]
    title = package.findtext(".//{*}title", "")
    outline = Outline([], "" if PLACEHOLDER_TITLE.search(title) else title)
    for chapter in chapters:
        page = html.parse(_SELF_CLOSED.sub(r"<\1\2></\1>", decode_page(chapter)) + "<br>")
        opening, *rest = html.sections(page, without=set(page.iter("nav")))
        opening.level = 1  # It is not under the last heading of the chapter before.
        outline.sections += [opening, *rest]
    return outline

"""reStructuredText, with the roles and directives of Sphinx."""

import re
from html import escape
from textwrap import dedent
from typing import Any

from docutils import nodes
from docutils.core import publish_doctree

from promptflow_icl.documents import html
from promptflow_icl.documents.outline import Outline
from promptflow_icl.documents.plain_text import decode
from promptflow_icl.errors import DataError

_MAX_LINE = 10_000
_SETTINGS = {
    "_disable_config": True,
    "file_insertion_enabled": False,
    "raw_enabled": False,
    "docinfo_xform": False,
    "doctitle_xform": False,
    "syntax_highlight": "none",
    # What docutils does not know stays in the tree, as a message that quotes it.
    "report_level": 1,
    "halt_level": 5,
    "warning_stream": False,
}
_TAGS = {
    **dict.fromkeys(["literal_block", "doctest_block", "math_block"], "pre"),
    **dict.fromkeys(["line", "field", "term", "option_list_item"], "dt"),
    "bullet_list": "ul",
    "enumerated_list": "ol",
    "list_item": "li",
    "reference": "a",
    "row": "tr",
    "entry": "td",
    "superscript": "sup",
    "image": "img",
    **dict.fromkeys(["field_name", "field_body", "label"], "span"),
    "tgroup": "table",
    "thead": "thead",
    "tbody": "tbody",
}
_NUMERALS = {"loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I"}
_LABELLED = (nodes.field_body, nodes.footnote, nodes.Admonition)
_DIRECTIVE = re.compile(r"\.\. +([\w:+.-]+?) ?::(.*)\n?((?: +:[\w -]+:.*\n?)*)((?s:.*))")
_CODE = {"code", "code-block", "sourcecode", "doctest", "testcode", "testoutput", "ipython"}
_NOT_TEXT = {"raw", "include", "literalinclude", "highlight", "index", "currentmodule"}


def read(content: bytes) -> Outline:
    text = decode(content)
    if any(len(line) > _MAX_LINE for line in text.expandtabs().splitlines()):
        raise DataError(f"a line is over the limit of {_MAX_LINE:,} characters. Wrap it.")
    return Outline(html.sections(html.parse(_to_html(text, 0))))


def _to_html(text: str, level: int) -> str:
    return _node_html(publish_doctree(text, settings_overrides=_SETTINGS), level)


def _node_html(node: Any, level: int) -> str:
    if isinstance(node, nodes.Text):
        return escape(node.astext())
    if isinstance(node, nodes.comment | nodes.substitution_definition | nodes.raw | nodes.colspec):
        return ""
    if isinstance(node, nodes.problematic):
        return _sphinx_role(node.astext())
    if isinstance(node, nodes.system_message):
        quotes = node.findall(nodes.literal_block) if node["level"] > 1 else ()
        is_kept = "too short" in node.astext()  # A title with a short underline is still a title.
        return "" if is_kept else "".join(_sphinx_directive(q.astext(), level) for q in quotes)
    if "system-messages" in node["classes"]:
        return ""
    inner = "".join(_node_html(n, level + isinstance(node, nodes.section)) for n in node.children)
    tag = _TAGS.get(node.tagname, "span" if isinstance(node, nodes.Inline) else "div")
    if isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
        tag = f"h{min(level, 6)}"
    elif isinstance(node, nodes.field_name | nodes.label):
        inner += ": "
    elif isinstance(node, nodes.paragraph) and isinstance(node.parent, _LABELLED):
        tag, inner = "span", f"{inner} "
    elif isinstance(node, nodes.Admonition) and node.tagname != "admonition":
        inner = f"{node.tagname.capitalize()}: {inner}"
    attributes = {
        "href": node.get("refuri") or f"#{node.get('refid', '')}",
        "alt": node.get("alt", ""),
        "rowspan": node.get("morerows", 0) + 1,
        "colspan": node.get("morecols", 0) + 1,
        "start": node.get("start", 1),
        "type": _NUMERALS.get(node.get("enumtype"), "1"),
    }
    written = "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items())
    ids = "".join(f'<a id="{escape(id)}"></a>' for id in node["ids"])
    return f"{ids}<{tag}{written}>{inner}</{tag}>"


def _sphinx_role(source: str) -> str:
    """:func:`open` reads "open", and :doc:`the guide <guide>` is a link that reads "the guide"."""
    if not (
        role := re.fullmatch(r"(?::([\w:.+-]+):)?`[~!]?(.*?)(?:\s<([^<>]+)>)?`_*", source, re.S)
    ):
        return escape(source)
    target = role[3] or role[2]
    href = {"doc": target, "ref": f"#{target}"}.get(role[1], "")
    return f'<a href="{escape(href)}">{escape(role[2])}</a>'


def _sphinx_directive(source: str, level: int) -> str:
    if not (directive := _DIRECTIVE.match(source)):
        return f"<pre>{escape(source)}</pre>"
    name, argument, options, body = directive.groups()
    if name in _NOT_TEXT:
        return ""
    if name in _CODE:
        return f"<pre>{escape(dedent(body))}</pre>"
    if name == "toctree":
        return "".join(f"<li>{_sphinx_role(f':doc:`{x.strip()}`')}</li>" for x in body.split("\n"))
    opening = re.sub(r":[\w:.+-]+:`~?([^`]*)`", r"\1", f"{name}: {argument} {options}")
    return f"<p>{escape(opening)}</p>{_to_html(dedent(body), level)}"

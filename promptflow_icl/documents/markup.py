"""Markdown and reStructuredText."""

import re
from html import escape
from textwrap import dedent
from typing import Any

import yaml
from docutils import nodes
from docutils.core import publish_doctree
from lxml.html import defs
from markdown_it import MarkdownIt
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin

from promptflow_icl.documents import html
from promptflow_icl.documents.outline import Outline
from promptflow_icl.documents.records import json_safe
from promptflow_icl.errors import DataError

_MAX_NESTING = 50
_MAX_RST_LINE = 10_000
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.{0,20000}?)\n(?:---|\.\.\.)[ \t]*$", re.S | re.M)
_LEADS = {"subtitle", "description", "summary", "abstract", "excerpt"}
# Other tags in a sentence are words: List<String>, or the <title> of a page.
_INLINE_TAGS = {
    *("a", "abbr", "b", "br", "code", "del", "div", "em", "font", "i", "img", "ins", "kbd", "li"),
    *("mark", "ol", "p", "small", "span", "strong", "sub", "summary", "sup", "u", "ul"),
}

_RST_SETTINGS = {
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
_RST_TAGS = {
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
    **dict.fromkeys(["tgroup", "thead", "tbody", "field_name", "field_body", "label"], "span"),
}
_RST_LABELLED = (nodes.field_body, nodes.footnote, nodes.Admonition)
_RST_DIRECTIVE = re.compile(r"\.\. +([\w:+.-]+?) ?::(.*)\n?((?: +:[\w -]+:.*\n?)*)((?s:.*))")
_RST_CODE = {"code", "code-block", "sourcecode", "doctest", "testcode", "testoutput", "ipython"}
_RST_NOT_TEXT = {"raw", "include", "literalinclude", "highlight", "index", "currentmodule"}


def read_markdown(text: str) -> Outline:
    metadata: dict[str, Any] = {}
    if (front := _FRONT_MATTER.match(text)) and (metadata := _front_matter(front[1])):
        text = text[front.end() :]
    markdown = MarkdownIt("js-default", {"html": True, "maxNesting": _MAX_NESTING + 1})
    markdown.use(admon_plugin)  # Or the text under MkDocs' "!!! note" would be code.
    markdown.add_render_rule("html_inline", _render_html)
    markdown.add_render_rule("html_block", _render_html)
    markdown.disable("strikethrough")  # Without its marks, what is struck out would read as true.
    tokens = markdown.parse(text)
    if any(token.level >= _MAX_NESTING for token in tokens):
        raise DataError(f"nested too deeply: the limit is {_MAX_NESTING} levels.")
    for token in tokens:
        _keep_literal_marks(token.children or [])
        for child in token.children or []:
            # One long link or embedded picture may be referred to thousands of times.
            child.attrs = {"href": str(child.attrs.get("href", ""))[:2000]} if child.attrs else {}
    body = markdown.renderer.render(tokens, markdown.options, {})
    # A site shows these above the article, and they may say what it does not.
    leads = [v for k, v in metadata.items() if k.lower() in _LEADS and isinstance(v, str)]
    page = html.parse("".join(f"<p>{escape(v)}</p>" for v in leads if v not in text) + body)
    title = str(metadata.pop("title", None) or "")
    return Outline(html.sections(page), title, metadata)


def _front_matter(text: str) -> dict[str, Any]:
    """Empty if it is not a plain mapping. It is then indexed as text."""
    try:
        depth = 0
        for event in yaml.parse(text):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            # Aliases can make a few lines expand to gigabytes, and deep nesting takes minutes.
            if isinstance(event, yaml.AliasEvent) or depth > 10:
                return {}
        fields = json_safe(yaml.safe_load(text))
    except (yaml.YAMLError, ValueError):
        return {}
    if not isinstance(fields, dict):
        return {}
    return {"title" if key.lower() == "title" else key: value for key, value in fields.items()}


def _keep_literal_marks(tokens: list[Token]) -> None:
    """To Markdown, __init__ and 2*3*4 are emphasis. To their author, they are not."""
    for index, opening in enumerate(tokens[:-2]):
        inner, closing = tokens[index + 1 : index + 3]
        if opening.type in ("em_open", "strong_open") and closing.markup == opening.markup:
            is_name = opening.markup == "__" and re.fullmatch(r"[a-z_]+", inner.content)
            if is_name or (index and re.fullmatch(r"[a-zA-Z0-9]", tokens[index - 1].content[-1:])):
                inner.content = opening.markup + inner.content + opening.markup


def _render_html(_renderer: Any, tokens: Any, index: int, *_: Any) -> str:
    source: str = tokens[index].content
    tag = re.match(r"\s*</?([\w-]+)", source)
    known = defs.tags if tokens[index].block else _INLINE_TAGS
    return escape(source) if tag and tag[1].lower() not in known else source


def read_rst(text: str) -> Outline:
    if any(len(line) > _MAX_RST_LINE for line in text.expandtabs().splitlines()):
        raise DataError(f"a line is over the limit of {_MAX_RST_LINE:,} characters. Wrap it.")
    return Outline(html.sections(html.parse(_rst_to_html(text, 0))))


def _rst_to_html(text: str, level: int) -> str:
    return _rst_node(publish_doctree(text, settings_overrides=_RST_SETTINGS), level)


def _rst_node(node: Any, level: int) -> str:
    if isinstance(node, nodes.Text):
        return escape(node.astext())
    if isinstance(node, nodes.comment | nodes.substitution_definition | nodes.raw):
        return ""
    if isinstance(node, nodes.problematic):
        return _sphinx_role(node.astext())
    if isinstance(node, nodes.system_message):
        quotes = node.findall(nodes.literal_block) if node["level"] > 1 else ()
        is_kept = "too short" in node.astext()  # A title with a short underline is still a title.
        return "" if is_kept else "".join(_sphinx_directive(q.astext(), level) for q in quotes)
    if "system-messages" in node["classes"]:
        return ""
    inner = "".join(_rst_node(n, level + isinstance(node, nodes.section)) for n in node.children)
    tag = _RST_TAGS.get(node.tagname, "span" if isinstance(node, nodes.Inline) else "div")
    if isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
        tag = f"h{min(level, 6)}"
    elif isinstance(node, nodes.field_name | nodes.label):
        inner += ": "
    elif isinstance(node, nodes.paragraph) and isinstance(node.parent, _RST_LABELLED):
        tag, inner = "span", f"{inner} "
    elif isinstance(node, nodes.Admonition) and node.tagname != "admonition":
        inner = f"{node.tagname.capitalize()}: {inner}"
    href = node.get("refuri") or f"#{node.get('refid', '')}"
    ids = "".join(f'<a id="{escape(id)}"></a>' for id in node["ids"])
    return f'{ids}<{tag} href="{escape(href)}" alt="{escape(node.get("alt", ""))}">{inner}</{tag}>'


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
    if not (directive := _RST_DIRECTIVE.match(source)):
        return f"<pre>{escape(source)}</pre>"
    name, argument, options, body = directive.groups()
    if name in _RST_NOT_TEXT:
        return ""
    if name in _RST_CODE:
        return f"<pre>{escape(dedent(body))}</pre>"
    if name == "toctree":
        return "".join(f"<li>{_sphinx_role(f':doc:`{x.strip()}`')}</li>" for x in body.split("\n"))
    opening = re.sub(r":[\w:.+-]+:`~?([^`]*)`", r"\1", f"{name}: {argument} {options}")
    return f"<p>{escape(opening)}</p>{_rst_to_html(dedent(body), level)}"

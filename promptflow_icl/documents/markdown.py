"""Markdown, with its front matter."""

import re
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any

import tomli
import yaml
from lxml.html import defs
from markdown_it import MarkdownIt, rules_block
from markdown_it.common.html_re import close_tag, open_tag
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token
from mdit_py_plugins.admon import admon_plugin

from promptflow_icl.documents import html
from promptflow_icl.documents.outline import Outline
from promptflow_icl.documents.plain_text import decode
from promptflow_icl.documents.records import json_safe
from promptflow_icl.errors import DataError

_MAX_NESTING = 50
_YAML = re.compile(r"\s*+---\n(.{0,20000}?)\n(?:---|\.\.\.)$", re.S | re.M)
_TOML = re.compile(r"\s*+\+\+\+\n(.{0,20000}?)\n\+\+\+$", re.S | re.M)
_SHOWN_FIELDS = {"subtitle", "description", "summary", "abstract", "excerpt"}
# Other tags in a sentence are words: List<String>, or the <title> of a page.
_INLINE_TAGS = {
    *("a", "abbr", "b", "br", "code", "del", "div", "em", "font", "i", "img", "ins", "kbd", "li"),
    *("mark", "ol", "p", "small", "span", "strong", "sub", "summary", "sup", "u", "ul"),
}
# What these open is not read, or not parsed. Unless it is closed, that would be the whole file.
_HIDING_TAGS = "|".join(sorted({*html.UNSEEN, "textarea", "xmp", "plaintext", "noframes"}))
_HIDES = rf"<(?:[!?]|(?:{_HIDING_TAGS})(?![\w-]))"
_CLOSED = re.compile(
    rf"<!--(?:(?!<!--).)*?-->|<!doctype[^<>]*>|<({_HIDING_TAGS})(?![\w-])(?:(?!<\1\b).)*?</\1\s*>",
    re.S | re.I,
)
_STRAY_BRACKET = re.compile(rf"(?={_HIDES}|(?!{open_tag}|{close_tag}))<", re.I)
_SENTENCE_ABOUT_TAG = re.compile(r"<\w+>(?!.*</) +\w+ \w")


def read(content: bytes) -> Outline:
    metadata, text = _split_front_matter(decode(content))
    markdown = MarkdownIt("js-default", {"html": True, "maxNesting": _MAX_NESTING + 1})
    markdown.use(admon_plugin)  # Or the text under MkDocs' "!!! note" would be code.
    interrupts = {"alt": ["paragraph", "reference", "blockquote"]}
    markdown.block.ruler.at("html_block", _html_block, interrupts)  # type: ignore[arg-type]
    markdown.block.ruler.at("reference", _link_definition)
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
    shown = [v for k, v in metadata.items() if k.lower() in _SHOWN_FIELDS and isinstance(v, str)]
    page = html.parse("".join(f"<p>{escape(v)}</p>" for v in shown if v not in text) + body)
    title = str(metadata.pop("title", None) or "")
    return Outline(html.sections(page), title, metadata)


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """Its fields and the rest. Front matter that is not a plain mapping stays in the text."""
    if not (front := _YAML.match(text) or _TOML.match(text)):
        return {}, text
    try:
        fields = json_safe((_load_yaml if front.re is _YAML else _load_toml)(front[1]))
    except (yaml.YAMLError, ValueError, RecursionError, DataError):
        return {}, text
    if not fields or not isinstance(fields, dict):
        return {}, text
    fields = {"title" if key.lower() == "title" else key: value for key, value in fields.items()}
    return fields, text[front.end() :]


def _load_toml(text: str) -> Any:
    return tomli.loads(text, parse_float=_as_written)


def _load_yaml(text: str) -> Any:
    depth = 0
    for event in yaml.parse(text):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        # Aliases can make a few lines expand to gigabytes, and deep nesting takes minutes.
        if isinstance(event, yaml.AliasEvent) or depth > 10:
            return None
    return yaml.load(text, _AsWrittenLoader)


def _as_written(text: str) -> str | float:
    """A number only if it prints as it is written: version 1.10 is not 1.1, nor is NO false."""
    parsers: tuple[Callable[[str], float], ...] = int, float
    for parse in parsers:
        with suppress(ValueError):
            if str(number := parse(text)) == text:
                return number
    return {"true": True, "false": False}.get(text.lower(), text)


class _AsWrittenLoader(yaml.SafeLoader):  # type: ignore[misc]
    pass


for _type in ("int", "float", "bool", "timestamp"):
    _AsWrittenLoader.add_constructor(
        f"tag:yaml.org,2002:{_type}",
        lambda loader, node: _as_written(loader.construct_scalar(node)),
    )


def _html_block(state: StateBlock, line: int, last_line: int, silent: bool) -> bool:
    """CommonMark's rule, except that a comment or script that is not closed is a paragraph."""
    start = state.bMarks[line] + state.tShift[line]
    first_line = state.src[start : state.eMarks[line]]
    if re.match(_HIDES, first_line, re.I) and (
        _SENTENCE_ABOUT_TAG.match(first_line) or not _CLOSED.match(state.src, start)
    ):
        return False
    return rules_block.html_block(state, line, last_line, silent)


def _link_definition(state: StateBlock, line: int, last_line: int, silent: bool) -> bool:
    """CommonMark's rule, except that the footnote "[^1]: Ibid." is no link to "Ibid."."""
    is_footnote = state.src.startswith("[^", state.bMarks[line] + state.tShift[line])
    return not is_footnote and rules_block.reference(state, line, last_line, silent)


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
    if tag and tag[1].lower() not in known:
        return escape(source)
    return _STRAY_BRACKET.sub("&lt;", _CLOSED.sub("", source))

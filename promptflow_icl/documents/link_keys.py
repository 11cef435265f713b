"""The keys under which the two ends of a hyperlink meet."""

import html
import posixpath
import re
from urllib.parse import unquote, urlsplit

# Site generators publish guide/index.md as guide/, and setup.md as setup.html or setup/.
_PUBLISHED_AS = re.compile(r"((^|/)(index|readme))?(\.(mdx?|markdown|rst|x?html?))?$")


def file_key(name: str, fragment: str = "") -> str:
    """A file, or a place in it. Generators differ in the punctuation of a heading's fragment."""
    page = _PUBLISHED_AS.sub("", posixpath.normpath(f"/{name}").casefold()).lstrip("/")
    place = re.sub(r"[\W_]+", "", fragment.casefold())
    return f"file:{page}#{place}" if place else f"file:{page}"


def wiki_key(title: str) -> str:
    """A Wikipedia article. Only the first letter of its title is free in case."""
    title = " ".join(html.unescape(title).partition("#")[0].replace("_", " ").split())
    return f"wiki:{title[:1].upper()}{title[1:]}"


def link_key(href: str, name: str) -> str | None:
    """What a link in the file `name` points at. None for the web at large."""
    try:
        url = urlsplit(href.strip())
    except ValueError:
        return None
    path = unquote(url.path)
    if path.startswith("/wiki/") and (not url.netloc or url.netloc.endswith(".wikipedia.org")):
        return wiki_key(path.removeprefix("/wiki/"))
    if url.scheme or url.netloc or not (path or url.fragment):
        return None
    target = posixpath.join(posixpath.dirname(name), path) if path else name
    return file_key(target, unquote(url.fragment))

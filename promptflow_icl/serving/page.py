"""The routes that the chat page calls. Their shapes may change with the page."""

import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

import nh3
from fastapi import APIRouter
from markdown_it import MarkdownIt
from starlette.responses import FileResponse, Response, StreamingResponse

from promptflow_icl.answer import Answer
from promptflow_icl.core.trace import Run
from promptflow_icl.serving.completions import UNBUFFERED, ChatRequest
from promptflow_icl.serving.failures import Failure, reported
from promptflow_icl.serving.service import Service
from promptflow_icl.template.cited import Citation

_MOST_NAMES, _PASSAGES_AROUND = 1000, 150
# HTML in an answer stays text. An image would tell its host what was asked.
_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
# Documents' own words are no longer Markdown: `__init__` is a name there, and not bold.
_QUOTED = MarkdownIt("js-default", {"breaks": True}).disable(["image", "emphasis", "escape"])


def page_routes(
    service: Service,
    inputs_of: Callable[[ChatRequest], Mapping[str, Any]],
    *,
    files: bool,
) -> APIRouter:
    library = service.library
    routes = APIRouter(prefix="/page", include_in_schema=False)
    gone = "There is no such document, or it has changed."

    @routes.post("/answer")
    async def answer(request: ChatRequest) -> Response:
        lines = _lines(service.stream(inputs_of(request)))
        return StreamingResponse(lines, media_type="application/x-ndjson", headers=UNBUFFERED)

    @routes.get("/documents")
    def documents() -> dict[str, Any]:
        names = library.names() if library else []
        title = library.name if library else ""
        return {"name": title, "count": len(names), "documents": names[:_MOST_NAMES]}

    @routes.get("/document")
    def document(source: str, at: str = "") -> dict[str, Any]:
        """The document's passages around the one whose id is `at`."""
        if not (library and (passages := library.passages(source))):
            raise Failure(404, "no_document", gone)
        middle = next((n for n, passage in enumerate(passages) if passage.id == at), 0)
        shown = passages[max(middle - _PASSAGES_AROUND, 0) : middle + _PASSAGES_AROUND]
        return {
            "passages": [_passage(Citation.of(passage)) for passage in shown],
            "partial": len(shown) < len(passages),
            "file": files and library.file(source) is not None,
        }

    @routes.get("/file")
    def file(source: str) -> Response:
        # `source` is looked up in the index, and is never used as a path.
        if not (files and library and (path := library.file(source))):
            raise Failure(404, "no_document", gone)
        return FileResponse(path, filename=path.name, media_type="application/octet-stream")

    return routes


async def _lines(updates: AsyncIterator[str | Run[Any]]) -> AsyncIterator[str]:
    try:
        async for update in updates:
            line = {"html": _html(update)} if isinstance(update, str) else _reply(update.value)
            yield json.dumps(line) + "\n"
    except Exception as error:
        yield json.dumps(reported(error).body()) + "\n"


def _html(text: str, citations: Sequence[Citation] = ()) -> str:
    is_quoted = any(text.partition("\n")[0] in each.text for each in citations)
    return nh3.clean(
        (_QUOTED if is_quoted else _MARKDOWN).render(text),
        url_schemes={"http", "https", "mailto"},
        url_relative="deny",
        set_tag_attribute_values={"a": {"target": "_blank"}},
    )


def _reply(answer: Answer) -> dict[str, Any]:
    def shown(cited: Citation) -> dict[str, Any]:
        place = {"source": cited.source, "place": cited.place}
        return _passage(cited) | place | {"quote": cited.quote, "repeats": answer.holds(cited)}

    return {
        "text": answer.text,
        "html": _html(answer.text, answer.citations),
        "citations": list(map(shown, answer.citations)),
        "nearest": list(map(shown, answer.nearest)),
    }


def _passage(cited: Citation) -> dict[str, Any]:
    heading = cited.place.removeprefix(cited.source).removeprefix(", ")
    return {"id": cited.id, "heading": heading, "text": cited.text}

"""The routes of a served step, made from its signature."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

import fastapi_offline
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from promptflow_icl.answer import MAX_QUESTION, Answer
from promptflow_icl.checks import check_count, explain
from promptflow_icl.core.scope import as_lm, current
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.threads import MAX_CONCURRENCY
from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.plain import plain
from promptflow_icl.serving.completions import ChatRequest, complete
from promptflow_icl.serving.failures import Failure
from promptflow_icl.serving.guard import Guard, host_name
from promptflow_icl.serving.page import page_routes
from promptflow_icl.serving.service import Service
from promptflow_icl.template.structures import unwrap
from promptflow_icl.types import LM, Message

QUEUE = 256
MAX_HISTORY = 1000
_STATIC = Path(__file__).with_name("static")


def create_app(
    step: Step[..., Any],
    *,
    lm: LM | str | None = None,
    key: str | None = None,
    hosts: Sequence[str] = (),
    queue: int = QUEUE,
    traces: PathLike | None = None,
    files: bool = False,
) -> FastAPI:
    """An ASGI app for a step. Without a `key`, it answers on loopback only.

    `hosts` are the names that it goes by, `queue` is the most calls under way, and `traces` is a
    folder in which to record each call for `icl report`. With `files`, an assistant's page offers
    the original documents as downloads. docs/serving.md lists the routes.
    """
    if not isinstance(step := step_of(step), Step):
        raise DefinitionError(f"Expected a step, such as assistant.ask, and got {step!r}.")
    key = check_key(key)
    check_count("queue", queue, most=MAX_CONCURRENCY)
    names = {host_name(host) for host in ([hosts] if isinstance(hosts, str) else hosts)} - {""}
    arguments, result = _schemas(step)
    question, answers = text_parameter(step), step.declared.output is Answer
    model = as_lm(lm) if lm else current().lm
    service = Service(step, model, queue, Path(traces) if traces else None)

    # The schema needs no key, and a step's docstring is its prompt.
    about = "" if key else step.declared.doc
    app = FastAPI(title=step.name, description=about, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, key=key, hosts=names)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    # That package carries Swagger UI, which FastAPI's own /docs would fetch from a CDN.
    swagger = (fastapi_offline.__name__, "static")
    app.mount("/static", StaticFiles(directory=_STATIC, packages=[swagger]))
    # The guard checks the key. This tells the docs page to ask for it.
    keyed = [Depends(HTTPBearer(auto_error=False))] if key else []
    failures: Any = {"default": {"description": 'A failure: {"error": {"message", "code"}}'}}
    api: dict[str, Any] = {"dependencies": keyed, "responses": failures}

    def inputs_of(body: BaseModel) -> dict[str, Any]:
        aliases = {name: str(field.alias) for name, field in arguments.model_fields.items()}
        inputs = {aliases[name]: getattr(body, name) for name in body.model_fields_set}
        _check_sizes(inputs, question if answers else None)
        return inputs

    async def call(body: BaseModel) -> Response:
        value = (await service.start(inputs_of(body))).value
        return JSONResponse(plain(value.to_json() if answers else {"value": value}))

    call.__annotations__["body"] = arguments
    app.post("/ask" if answers else "/run", name=step.name, response_model=result, **api)(call)

    if question:
        card = {"id": step.name, "object": "model", "created": 0, "owned_by": "promptflow_icl"}

        def chat_inputs(request: ChatRequest) -> dict[str, Any]:
            text, history = request.conversation()
            given = {question: text, **({"history": history} if _converses(step) else {})}
            try:
                return inputs_of(arguments.model_validate(given))
            except ValidationError as error:
                raise Failure(400, "invalid_input", explain(error)) from None

        @app.post("/v1/chat/completions", **api)
        async def chat(request: ChatRequest) -> Response:
            return await complete(service, request, chat_inputs(request))

        @app.get("/v1/models", **api)
        async def models() -> dict[str, Any]:
            return {"object": "list", "data": [card]}

        @app.get("/v1/models/{name:path}", **api)
        async def one_model(name: str) -> dict[str, Any]:
            if name != step.name:
                raise Failure(404, "model_not_found", f"The only model here is '{step.name}'.")
            return card

        if answers:
            app.include_router(page_routes(service, chat_inputs, files=files))

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses=failures)
    async def health() -> dict[str, str]:
        if service.library:
            service.library.check()
        if not await service.healthy():
            raise Failure(503, "model_unavailable", "The model server is down or not answering.")
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        chats = answers and question
        return FileResponse(_STATIC / "chat.html") if chats else RedirectResponse("docs")

    return app


def check_key(key: str | None) -> str | None:
    if key is not None and not (key.strip() and key.isascii() and key.strip().isprintable()):
        raise DefinitionError("The key must be printable ASCII, and not empty.")
    return key and key.strip()


def text_parameter(step: Step[..., Any]) -> str | None:
    """The parameter that a chat message fills, if the step needs one text and nothing else."""
    names = [name for name in step.parameters if not (name == "history" and _converses(step))]
    needed = [name for name in names if name not in step.declared.defaults] or names[:1]
    takes_text = len(needed) == 1 and unwrap(step.declared.types[needed[0]])[0] in (str, Any)
    return needed[0] if takes_text else None


def _converses(step: Step[..., Any]) -> bool:
    """Whether it has a `history` whose items may be messages."""
    items = get_args(unwrap(step.declared.types.get("history"))[0])[:1]
    return any(Message in (item, *get_args(item)) for item in items)


def _schemas(step: Step[..., Any]) -> tuple[type[BaseModel], Any]:
    # By alias, as pydantic reserves names that a parameter may have, such as `json` and `schema`.
    fields: dict[str, Any] = {
        f"given_{name}": (step.declared.types[name], Field(default, alias=name))
        for name in step.parameters
        for default in [step.declared.defaults.get(name, ...)]
    }
    try:
        arguments = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        result = create_model("Result", value=(step.declared.output, ...))
        arguments.model_json_schema()
        result.model_json_schema(mode="serialization")
    except PydanticUserError as error:
        raise DefinitionError(
            f"{step!r} cannot be served, as one of its types has no JSON form. "
            "Use plain types, dataclasses or pydantic models."
        ) from error
    return arguments, Answer if step.declared.output is Answer else result


def _check_sizes(inputs: Mapping[str, Any], question: str | None) -> None:
    if isinstance(history := inputs.get("history"), list | tuple) and len(history) > MAX_HISTORY:
        problem = f"The history is over {MAX_HISTORY:,} messages, the limit. Drop the oldest."
        raise Failure(413, "history_too_long", problem)
    if question and len(inputs.get(question) or "") > MAX_QUESTION:
        problem = f"The question is over {MAX_QUESTION:,} characters, the limit."
        raise Failure(413, "question_too_long", problem)


async def _refuse(request: Request, error: Exception) -> NoReturn:
    """FastAPI's own refusals, in the one shape. Its wording would repeat the whole input."""
    if isinstance(error, HTTPException):
        raise Failure(error.status_code, "invalid_request", f"{error.detail}. See /docs.")
    assert isinstance(error, RequestValidationError)
    faults = (f"{'.'.join(map(str, e['loc']))[:100]}: {e['msg']}" for e in error.errors()[:5])
    status = 400 if request.url.path.endswith("/completions") else 422
    raise Failure(status, "invalid_input", "; ".join(faults))

"""`icl index build|update|compact|info` and `icl search`."""

import functools
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from promptflow_icl.cli.flags import JsonFlag, RayFlag, ServerFlag
from promptflow_icl.cli.output import err, new_app, out, print_json
from promptflow_icl.index.index import Index
from promptflow_icl.index.manifest import Report

_say = functools.partial(out.print, soft_wrap=True)

index_app = new_app(
    help="Build, update and inspect indexes.\n\nExample: icl index build docs/ --out indexes/docs",
    no_args_is_help=True,
)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The index's folder.")]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. By default, a GPU if one has room.")
]


@index_app.command()
def build(
    sources: Annotated[list[Path], typer.Argument(help="Files and folders, or one recipe.")],
    folder: Annotated[Path, typer.Option("--out", help="A new or empty folder, or an index.")],
    embedder: Annotated[
        str | None, typer.Option(help="A sentence-transformers model, or a URL or URL#MODEL.")
    ] = None,
    reranker: Annotated[str | None, typer.Option(help="A cross-encoder, or none.")] = None,
    chunk_tokens: Annotated[int | None, typer.Option(help="The most tokens in a passage.")] = None,
    device: Device = None,
    ray: RayFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Index documents. An interrupted build resumes when run again.

    Example: icl index build docs/ handbook.pdf --out indexes/docs
    """
    index = Index.build(
        sources,
        folder,
        embedder=embedder,
        reranker=... if reranker is None else reranker,
        chunk_tokens=chunk_tokens,
        device=device,
        ray=ray,
    )
    assert index.report is not None
    _print_report(folder, index.report, as_json)


@index_app.command()
def update(
    folder: Folder,
    embedder: ServerFlag = None,
    device: Device = None,
    ray: RayFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Bring an index in line with its sources. Only changed passages are embedded.

    Example: icl index update indexes/docs
    """
    index = Index.open(folder, embedder=embedder, device=device)
    _print_report(folder, index.update(ray=ray), as_json)


@index_app.command()
def compact(folder: Folder, device: Device = None, as_json: JsonFlag = False) -> None:
    """Rewrite an index in today's format, erasing the text that updates have removed.

    Example: icl index compact indexes/docs
    """
    index = Index.open(folder, device=device)
    index.compact()
    _print_report(folder, Report(len(index), 0, 0, 0, ()), as_json)


def _print_report(folder: Path, report: Report, as_json: bool) -> None:
    for item in report.skipped:
        err.print(f"Skipped {item.source}: {item.reason}")
    if as_json:
        print_json(asdict(report))
    else:
        _say(
            f"{folder} has {report.passages:,} passages ({report.added:,} added, "
            f"{report.removed:,} removed, {report.embedded:,} embedded)."
        )


@index_app.command()
def info(
    folder: Folder,
    recipe: Annotated[bool, typer.Option("--recipe", help="Print only its recipe.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show what an index holds, and how it was made.

    Example: icl index info indexes/docs --recipe > docs.toml
    """
    index = Index.open(folder)
    made = index.recipe
    facts = made.model_dump() | index.info.model_dump(exclude={"recipe", "state", "location"})
    if as_json:
        print_json(made.model_dump() if recipe else facts)
    elif recipe:
        print(made.to_toml(), end="")
    else:
        facts["files"] = sum(facts["files"])
        facts["skipped"] = [f"{item.source} ({item.reason})" for item in index.info.skipped]
        facts["prefixes"] = [f"{role} {text!r}" for role, text in facts["prefixes"].items() if text]
        for key, value in facts.items():
            if value != []:
                shown = ("\n" + " " * 15).join(map(str, value)) if type(value) is list else value
                _say(f"{key:<15}{shown}")


def search(
    folder: Folder,
    query: Annotated[str, typer.Argument(help="Plain words. Nothing in them is syntax.")],
    k: Annotated[int, typer.Option("-k", min=1, help="How many passages.")] = 5,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Search only these. Repeat a key for any of many."),
    ] = None,
    chains: Annotated[
        bool, typer.Option("--chains", help="Follow the question from passage to passage.")
    ] = False,
    embedder: ServerFlag = None,
    device: Device = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the passages that best match a query.

    Example: icl search indexes/docs "How do I set a timeout?" -k 3
    """
    wanted: dict[str, list[str]] = {}
    for condition in where or ():
        key, equals, value = condition.partition("=")
        if not equals:
            raise typer.BadParameter(f"'{condition}' is not KEY=VALUE.", param_hint="--where")
        wanted.setdefault(key, []).append(value)
    view = Index.open(folder, embedder=embedder, device=device).where(**wanted)
    passages = view.search_chains(query, k) if chains else view.search(query, k)
    if not passages:
        empty = "No passage matches --where." if wanted else "The index is empty."
        err.print("The query is empty." if len(view) else empty)
    if as_json:
        print_json([asdict(passage) for passage in passages])
        return
    for rank, passage in enumerate(passages, 1):
        _say(f"{rank}. {passage.title or passage.id}", style="bold")
        page = f", page {passage.metadata['page']}" if "page" in passage.metadata else ""
        _say(f"{passage.source}{page}  score {passage.score:.2f}".strip(), style="dim")
        _say(f"{passage.text}\n")

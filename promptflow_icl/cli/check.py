"""`icl check`: what a model and its server can do."""

from dataclasses import asdict
from typing import Annotated

import typer

from promptflow_icl.cli.flags import JsonFlag, ThinkingFlag, TimeoutFlag
from promptflow_icl.cli.output import out, print_json
from promptflow_icl.lm.checkup import check_up
from promptflow_icl.lm.connect import connect


def check(
    spec: Annotated[
        str | None,
        typer.Argument(
            help="URL, URL#MODEL, vllm:MODEL or hf:MODEL. Default: ICL_LM, or embedded."
        ),
    ] = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a model and its server can do. Each line rests on a short, real request.

    Example: icl check http://localhost:11434#qwen3:4b
    """
    with connect(spec, timeout=timeout, thinking=thinking) as lm:
        info = lm.info
        if as_json:
            findings = {finding.topic: asdict(finding) for finding in check_up(lm)}
            about = {"model": info.name, "provider": lm.provider, "mode": info.mode}
            return print_json({**about, "context": lm.info.context, "findings": findings})
        out.print(f"{info.name}: a {info.mode} model, on {lm.provider}", style="bold")
        for finding in check_up(lm):
            verdict = "yes" if finding.works else "no"
            out.print(f"{finding.topic:<12} {verdict:<4} {finding.detail}", soft_wrap=True)
    return None

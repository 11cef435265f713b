"""The model that a command runs on."""

from typing import Any

from promptflow_icl.cli.output import err
from promptflow_icl.core.scope import configured
from promptflow_icl.core.step import Step
from promptflow_icl.lm.backend import CONCURRENCY
from promptflow_icl.lm.connect import DEFAULT_MODEL, connect, environment_spec, kind_of
from promptflow_icl.types import LM


def open_lm(
    spec: str | None,
    default: str = DEFAULT_MODEL,
    at_once: int = 0,
    *,
    timeout: float | None = None,
    thinking: bool | None = None,
    lazy: bool = False,
) -> tuple[LM, bool]:
    """Connect to the model and name it. Also tells whether it runs in this process.

    With `lazy` it is not named, and so is neither loaded nor reached before its first call.
    """
    spec = spec or environment_spec() or default
    embedded = kind_of(spec) == "hf"
    # --concurrency counts examples. A server's own limit on requests must not hold them back.
    concurrency = None if embedded or at_once <= CONCURRENCY else at_once
    model = connect(spec, concurrency=concurrency, timeout=timeout, thinking=thinking)
    if not lazy:
        err.print(f"Model: {model.info.name}{' (embedded)' if embedded else ''}", style="dim")
    return model, embedded


def needs_model(step: Step[..., Any]) -> bool:
    """Whether a step in it has no model, neither its own nor one that is configured."""
    inner = step.model_steps().values()
    has_own = bool(inner) and all(each.predictor and each.predictor.lm for each in inner)
    return configured() is None and not has_own


def model_server(
    spec: str | None, *, timeout: float | None = None, thinking: bool | None = None
) -> LM | None:
    """The model, if it is on a server. Unlike `open_lm`, this does not need that to be up yet."""
    spec = spec or environment_spec()
    if spec and kind_of(spec).startswith("http"):
        return connect(spec, timeout=timeout, thinking=thinking)
    return None

"""Finds what FILE.py:NAME names."""

import functools
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from promptflow_icl.core.step import Step, step_of
from promptflow_icl.decorators import program
from promptflow_icl.errors import DataError, DefinitionError, Error
from promptflow_icl.evaluation import answers, metrics, pooled
from promptflow_icl.evaluation.metrics import Metric

METRICS: dict[str, Metric] = {
    **{m.__name__: m for m in (metrics.exact_match, metrics.f1, metrics.accuracy)},
    "numeric_match": metrics.numeric_match,
    "passage_recall": metrics.passage_recall,
    **answers.METRICS,
    **pooled.POOLED,
}


def load_program(target: str) -> Step[..., Any]:
    """A step, or a plain function as a program."""
    found: Any = step_of(_named(target))
    return found if isinstance(found, Step) else program(found)


def load_metric(name: str) -> tuple[str, Metric]:
    if ":" in name:
        return name.rpartition(":")[2], _named(name)
    key = name.lower().replace("-", "_")
    key = {"em": "exact_match", "numeric": "numeric_match"}.get(key, key)
    if key not in METRICS:
        raise DefinitionError(
            f"No metric is called '{name}'. Use {', '.join(METRICS)} or FILE.py:NAME."
        )
    return key, METRICS[key]


def _named(target: str) -> Any:
    file, _, name = target.rpartition(":")
    if not file.endswith(".py"):
        raise DefinitionError(f"'{target}' is not FILE.py:NAME.")
    module = _imported(Path(file).resolve())
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        steps = [key for key, value in vars(module).items() if isinstance(value, Step)]
        raise DefinitionError(
            f"{file} has no function '{name}'. Its steps: {', '.join(steps) or 'none'}."
        )
    return found


@functools.cache
def _imported(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_icl_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise DataError(f"{path}: no such file.")
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    # As for a script or for `python -m`, its neighbours and its project can be imported.
    sys.path += [str(path.parent), str(root), str(Path.cwd())]
    try:
        top, *below = path.relative_to(root).with_suffix("").parts
        # Its package's name may be taken by another, such as an installed copy.
        package = below and top.isidentifier() and importlib.util.find_spec(top)
        if package and package.origin == str(root / top / "__init__.py") and "." not in path.stem:
            return importlib.import_module(".".join([top, *below]))
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except Error:
        raise
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno}" if frames else str(path)
        raise DefinitionError(f"{place}: {type(error).__name__}: {error}") from error
    return module

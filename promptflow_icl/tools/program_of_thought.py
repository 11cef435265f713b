"""The model writes Python, and the result of running it is the answer (Chen et al. 2022)."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, ClassVar

from pydantic import BaseModel

from promptflow_icl.checks import check_count, explain
from promptflow_icl.core.call import Call
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.decorators import step
from promptflow_icl.errors import DefinitionError, ParseError
from promptflow_icl.plain import plain
from promptflow_icl.template.structures import convert
from promptflow_icl.tools.sandbox import Crashed, check_installed, run_code

_FENCED = re.compile(r"(?ms)^```\w*[ \t]*\n(.*?)(?:^```|\Z)")


@step
def write_code(task: str) -> str:
    """Write a short Python program that does the task, and assigns the result to `answer`.

    The task's variables are already defined. Use no files, input or packages. Reply with code only.
    """
    raise NotImplementedError


@step
def fix_code(task: str, code: str, error: str) -> str:
    """Correct the Python program. It must assign its result to `answer`. Reply with code only."""
    raise NotImplementedError


@dataclass(frozen=True)
class program_of_thought(BaseStrategy):
    """Have the model write code for the answer, and run it in a sandbox with these limits.

    The code is in `run.rationale`. If it fails, the model may correct it `retries` times, as the
    step sets them.
    """

    _: KW_ONLY
    seconds: float = 5.0
    megabytes: int = 128

    innermost: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_installed()
        check_count("megabytes", self.megabytes)
        if not 0 < self.seconds < math.inf:
            raise DefinitionError(f"seconds must be above 0, not {self.seconds}.")

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return write_code, fix_code

    def conflicts(self) -> Iterable[str]:
        # They change a prompt that is never sent. `bootstrap` gives write_code demonstrations.
        return "chain_of_thought", "few_shot", "knn_demos", "beam_search"

    def around(self, call: Call) -> Any:
        variables = {name: _variable(value) for name, value in call.draft.inputs.items()}
        task, code, problem = _task(call, variables), "", ""
        for _ in range(call.step.predictor.retries + 1):
            with using(call.lm):
                reply = fix_code(task, code, problem) if problem else write_code(task)
            code = fenced[1] if (fenced := _FENCED.search(reply)) else reply
            try:
                found = run_code(code, variables, "answer", self.seconds, self.megabytes)
                value = convert(_finite(found), call.step.declared.output)
            except (Crashed, ValueError) as error:
                problem = explain(error) if isinstance(error, ValueError) else str(error)
                call.trace.children[-1].discarded = True
            else:
                call.trace.rationale = code
                return value
        raise ParseError(f"The code for step '{call.step.name}' failed: {problem}")


def _variable(value: Any) -> Any:
    """Numbers and dates keep their types: as text, a price times 3 would be written three times."""
    if type(value) in (Decimal, date, datetime, time, timedelta):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_variable, value))
    if isinstance(value, BaseModel) or (is_dataclass(value) and not isinstance(value, type)):
        shown = plain(value)  # It leaves out what no prompt may show.
        if isinstance(shown, dict):
            return {key: _variable(getattr(value, key, part)) for key, part in shown.items()}
    if isinstance(value, dict):
        return {_variable(key): _variable(part) for key, part in value.items()}
    return plain(value)


def _task(call: Call, variables: dict[str, Any]) -> str:
    result = str(call.step.declared).rpartition("-> ")[2]
    lines = [f"{name} = {value!r}" for name, value in variables.items()]
    return "\n".join(
        [call.draft.instructions, *lines, f"The type of `answer` is {result}."]
    ).strip()


def _finite(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"`answer` is {value}")
    return value

"""The steps that a chat model implements. Their wording is in templates/assistant-*.toml."""

from promptflow_icl.core.scope import configured, current, current_lm
from promptflow_icl.decorators import step
from promptflow_icl.files import bundled
from promptflow_icl.lm.connect import environment_spec
from promptflow_icl.template.cited import Cited
from promptflow_icl.types import Passage

_WORDING = bundled("templates")


def has_chat_model() -> bool:
    is_set = current().lm or configured() or environment_spec()
    return bool(is_set) and current_lm().info.mode == "chat"


@step(template=_WORDING / "assistant-rewrite.toml", max_tokens=64, stop="\n")
def rewrite(conversation: str, question: str) -> str:
    raise NotImplementedError


@step(template=_WORDING / "assistant-reword.toml", max_tokens=64, stop="\n")
def reword(sample: str, question: str) -> str:
    raise NotImplementedError


# A second try would write over sentences that have already been shown.
@step(template=_WORDING / "assistant-read.toml", retries=0)
def read(context: list[Passage], question: str) -> Cited:
    raise NotImplementedError


@step(template=_WORDING / "assistant-verify.toml")
def supports(premise: str, hypothesis: str) -> bool:
    raise NotImplementedError

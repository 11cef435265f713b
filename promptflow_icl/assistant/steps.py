"""The assistant's model steps. Their wording is in templates/assistant-*.toml."""

from promptflow_icl.core.define import step
from promptflow_icl.files import bundled
from promptflow_icl.types import Passage

_WORDING = bundled("templates")


@step(template=_WORDING / "assistant-rewrite.toml", max_tokens=48, stop="\n")
def rewrite(conversation: str, question: str) -> str:
    raise NotImplementedError


@step(template=_WORDING / "assistant-extract.toml", max_tokens=48, stop="\n")
def extract(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@step(template=_WORDING / "assistant-write.toml")
def write(context: list[Passage], question: str) -> str:
    raise NotImplementedError


@step(template=_WORDING / "assistant-entails.toml")
def entails(premise: str, hypothesis: str) -> bool:
    raise NotImplementedError

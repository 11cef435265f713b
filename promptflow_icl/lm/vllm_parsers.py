"""The parsers that vLLM needs for a model's thoughts and tool calls, by its chat template."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from promptflow_icl.lm.quiet import import_hub, quietly
from promptflow_icl.lm.transcript import THINK

# A mark in the template that shows how calls are written, and vLLM's parser. The first one wins.
_TOOL_PARSERS = {
    "<|channel|>": "openai",
    "<arg_key>": "glm45",
    "<parameter=": "qwen3_coder",
    "<tool_call>": "hermes",
    "[TOOL_CALLS]": "mistral",
    "Environment: ipython": "llama3_json",
}


def parser_flags(arguments: Sequence[str]) -> list[str]:
    """Flags to add to those of `vllm serve`, whose first is the model. The user's own stand."""
    given = {argument.partition("=")[0].replace("_", "-") for argument in arguments}
    if given & {"--chat-template", "--config", "--tokenizer"}:
        return []
    template, flags = _chat_template(arguments[0]), []
    # Only a tag in the generation prompt shows that the model thinks. For one that does not, a
    # parser would take the whole reply for a thought.
    if (
        "--reasoning-parser" not in given
        and THINK in template.rpartition("add_generation_prompt")[2]
    ):
        flags += ["--reasoning-parser", "qwen3" if "enable_thinking" in template else "deepseek_r1"]
    parser = next((name for mark, name in _TOOL_PARSERS.items() if mark in template), None)
    if parser and "--tool-call-parser" not in given:
        flags += ["--tool-call-parser", parser]
        flags += [] if "--enable-auto-tool-choice" in given else ["--enable-auto-tool-choice"]
    return flags


def _chat_template(model: str) -> str:
    """Empty if it cannot be read: vLLM then says what is wrong with the model."""
    with contextlib.suppress(Exception):
        return _read(model, "chat_template.jinja")
    with contextlib.suppress(Exception):
        return str(json.loads(_read(model, "tokenizer_config.json")).get("chat_template") or "")
    return ""


def _read(model: str, name: str) -> str:
    if (folder := Path(model).expanduser()).is_dir():
        return (folder / name).read_text("utf-8")
    with quietly():  # vLLM depends on huggingface_hub.
        return Path(import_hub().hf_hub_download(model, name)).read_text("utf-8")

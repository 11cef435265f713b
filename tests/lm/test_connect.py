import subprocess
import sys

import pytest

from promptflow_icl.errors import DefinitionError
from promptflow_icl.lm.connect import DEFAULT_MODEL, SPEC_HELP, connect

URL = "http://127.0.0.1:1"


def test_no_spec_means_the_variable_or_else_the_default(mock, monkeypatch):
    monkeypatch.delenv("ICL_LM", raising=False)
    assert DEFAULT_MODEL in repr(connect())
    monkeypatch.setenv("ICL_LM", mock.url)
    assert connect().info.name == "tiny"


@pytest.mark.parametrize("spec", ["", "gpt2", "localhost:8000", "hf:", "vllm: ", "ftp://x", 3])
def test_a_bad_spec_shows_the_three_good_ones(spec):
    with pytest.raises(DefinitionError) as error:
        connect(spec)
    assert SPEC_HELP in str(error.value)


@pytest.mark.parametrize(
    "spec",
    [
        "me:hunter2@localhost:8000",
        "http://me:hunter2@localhost:port",
        "http://me:hunter2/x@localhost",
        "http://localhost:99999/hunter2",
        "http://localhost?key=hunter2",
        "http://me:1#hunter2@localhost:8000",
        "http:hunter2",
        "vllm:m --api-key hunter2",
        "vlm:m --api-key hunter2",
    ],
)
def test_the_error_for_a_bad_spec_holds_no_key(spec):
    with pytest.raises(DefinitionError) as error:
        connect(spec)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("spec", "option", "value"),
    [
        (URL, "device", "cpu"),
        (URL, "flags", "--seed 1"),
        ("hf:m", "api_key", "k"),
        ("hf:m", "model", "other"),
        ("hf:m", "extra_body", {}),
        ("hf:m", "device", "gpu"),
        (URL, "timeout", 0),
        (URL, "timeout", float("nan")),
        (URL, "timeout", "5"),
        (URL, "concurrency", 1.5),
        (URL, "concurrency", True),
        (URL, "model", " "),
        (URL, "headers", {"X-A": "b\r\nX-Admin: 1"}),
        (URL, "headers", {"X A": "b"}),
        (URL, "headers", {"X-A": "b\n"}),
        (URL, "mode", "Chat"),
        (URL, "cache", True),
        (URL, "thinking", "no"),
        (URL, "extra_body", {"n": 2}),
        (URL, "extra_body", {"x": object()}),
        ("vllm:m", "flags", ["--seed", 1]),
    ],
)
def test_an_option_that_cannot_apply_is_named(spec, option, value):
    with pytest.raises(DefinitionError, match=f"^{option}="):
        connect(spec, **{option: value})


def test_connecting_contacts_nothing(mock):
    connect(mock.url).close()
    assert mock.seen == []


def test_connecting_loads_no_heavy_library():
    code = (
        "import sys; from promptflow_icl.lm.connect import connect; connect('hf:m');"
        "print({'torch', 'numpy', 'transformers', 'httpx'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

"""The package as `pip install .` leaves it: without the libraries of any extra."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from promptflow_icl.cli.main import COMMANDS

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

RUN_WITHOUT = """
import contextlib, io, json, sys
blocked, lines = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(blocked))

import promptflow_icl as icl
from promptflow_icl.cli.main import main

for name in icl.__all__:
    with contextlib.suppress(icl.MissingExtra):
        getattr(icl, name)
outcomes = {}
for line in lines:
    sys.argv = ["icl", *line.split()]
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        try:
            main()
        except SystemExit as end:
            outcomes[line] = [end.code, text.getvalue()]
print(json.dumps(outcomes))
"""


def modules_of(requirements):
    names = {re.match(r"[\w-]+", line)[0] for line in requirements}
    return {
        module
        for module, distributions in packages_distributions().items()
        if names & {name.lower().replace("_", "-") for name in distributions}
    }


def test_every_library_that_the_package_imports_is_declared():
    imported = set()
    for path in (*ROOT.glob("promptflow_icl/**/*.py"), *ROOT.glob("programs/*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [x.name for x in node.names]
                imported |= {name.partition(".")[0] for name in names}
    extras = PROJECT["optional-dependencies"]
    for_users = [line for name in extras.keys() - {"dev", "bench"} for line in extras[name]]
    declared = modules_of([*PROJECT["dependencies"], *for_users])
    declared |= modules_of(["pydantic-monty-client"])  # It holds the module of pydantic-monty.
    # IPython is imported only inside a notebook, and pandas only to make one of its frames.
    assert imported - declared - sys.stdlib_module_names <= {"promptflow_icl", "IPython", "pandas"}


def test_without_extras_help_works_and_each_command_names_its_extra(tmp_path):
    extras = PROJECT["optional-dependencies"]
    # rich brings markdown-it.
    blocked = modules_of([*extras["local"], "faiss-cpu", "ray"]) - {"markdown_it"}
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a.md").write_text("The timeout is five seconds.")
    programs = [f"run {path.stem}" for path in ROOT.glob("programs/*.py")]
    experiments = [f"lab {x}" for x in ("shots", "ablate", "ginc", "task-vectors", "frequency")]
    indexes = [f"index {verb}" for verb in ("build", "update", "info")]
    helps = [f"{line} --help" for line in (*COMMANDS, *programs, *experiments, *indexes)]
    refused = [*programs, *experiments, "index build docs --out index", "index info docs"]
    refused += ["search docs timeout", "ask docs timeout", "chat docs", "serve docs"]

    command = [sys.executable, "-c", RUN_WITHOUT, json.dumps([[*blocked], helps + refused])]
    outcomes = json.loads(subprocess.check_output(command, cwd=tmp_path, input=b""))

    for lines, status, words in ((helps, 0, "Example"), (refused, 1, 'pip install ".[cpu]"')):
        for line in lines:
            assert outcomes[line][0] == status and words in outcomes[line][1], outcomes[line]
    assert [path.name for path in tmp_path.iterdir()] == ["docs"]

import subprocess
import sys
from pathlib import Path

import pytest

from promptflow_icl.cli import main
from promptflow_icl.cli.output import out
from promptflow_icl.display import table


def test_help_lists_every_command_and_imports_none():
    script = (
        "import sys, atexit; from promptflow_icl.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True)
    assert all(f"\n  {name} " in done.stdout for name in main.COMMANDS)
    assert not {"pydantic", "httpx", "promptflow_icl.core.step"} & set(done.stderr.split())


@pytest.mark.parametrize("name", main.COMMANDS)
def test_each_command_has_an_example_in_its_help(name, command):
    run = command(name)
    assert run("--help") == 0
    assert "Example" in run.out


def test_a_bundled_program_s_help_shows_how_it_was_called(command):
    run = command("run")
    assert run("hotpotqa --help") == 0
    assert run.out.startswith("Usage: icl run hotpotqa ")


def test_escape_sequences_do_not_reach_the_terminal():
    with out.capture() as captured:
        out.print("\x1b]0;title\x9b", table(["Answer"], [["\x1b[2Jcell"]]))
    assert "cell" in captured.get()
    assert not {"\x1b", "\x9b"} & set(captured.get())


def test_the_version_is_the_changelog_s_latest(command):
    run = command()
    assert run("--version") == 0
    assert (
        f"# Changelog\n\n## {run.out}" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    )

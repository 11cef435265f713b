"""docs/reference.md lists what there is, and nothing else."""

import pkgutil
import re
from pathlib import Path

import typer

import promptflow_icl as icl
from promptflow_icl.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/reference.md").read_text("utf-8")


def test_every_public_name_is_listed():
    names = {*icl.__all__, "testing.FakeLM", *(f"lab.{name}" for name in icl.lab.__all__)}
    assert set(re.findall(r"`icl\.([\w.]+)`", PAGE)) == names - {"lab", "testing"}


def test_every_command_and_program_is_listed():
    commands = set()
    for name, (target, _) in COMMANDS.items():
        found = pkgutil.resolve_name(f"promptflow_icl.cli.{target}")
        group = typer.main.get_group(found).commands if isinstance(found, typer.Typer) else [""]
        commands |= {f"{name} {inner}".strip() for inner in group}
    assert set(re.findall(r"`icl ([a-z -]+?)(?: NAME)?`", PAGE)) == commands
    assert [p.stem for p in (ROOT / "programs").glob("*.py") if f"`{p.stem}`" not in PAGE] == []


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / "docs" / page).read_text("utf-8"))
        return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

    links = set(re.findall(r"\(([\w-]+\.md)#([\w-]+)\)", PAGE))
    assert [(page, anchor) for page, anchor in links if anchor not in anchors(page)] == []

import re
import sys
from types import SimpleNamespace

import pytest
from rich.console import Console

import promptflow_icl as icl
from promptflow_icl import progress as module
from promptflow_icl.engines import pretrained


@pytest.fixture
def notebook(monkeypatch):
    """The text of everything that is displayed, or of what replaces it."""
    frames = []

    def display(thing, raw=False, **_):
        bundle = thing if raw else thing._repr_mimebundle_(None, None)
        frames.append(bundle.get("text/plain", ""))
        return SimpleNamespace(update=display)

    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(module, "_console", lambda: Console(force_jupyter=True))
    monkeypatch.setattr(module, "_REDRAW_SECONDS", -1)
    return frames


@pytest.mark.filterwarnings("error")
def test_a_notebook_without_widgets_gets_a_bar_that_moves_and_then_goes(notebook):
    with module.progress("Reading", 5, done=1) as advance:
        advance(2)
    assert [re.findall(r"\d/5", frame) for frame in notebook] == [["1/5"], ["3/5"], []]


def test_a_failed_job_leaves_no_bar_in_a_notebook(notebook):
    with pytest.raises(KeyError), module.progress("Reading", 5):
        raise KeyError
    assert "Reading" in notebook[0]
    assert notebook[1:] == [""]


def test_a_pipe_gets_nothing(capfd):
    with module.progress("Reading", 5) as advance:
        advance(5)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("terminal", "online"), [(True, True), (True, False), (False, True)])
def test_a_terminal_is_told_of_a_download(monkeypatch, capsys, terminal, online):
    monkeypatch.setattr(module, "_console", lambda: Console(force_terminal=terminal))
    monkeypatch.setattr(pretrained, "_hub_answers", lambda name: online)
    pretrained.load_pretrained("example/new", "embedder", lambda *_, **__: None, "modules.json")
    told = "Downloading the embedder 'example/new', once.\n"
    assert capsys.readouterr().err == told * (terminal and online)


def test_a_notebook_shows_a_run_as_its_trace_and_an_evaluation_as_a_table(capsys):
    @icl.step
    def capital(country: str) -> str:
        """Name the capital."""

    with icl.using(icl.testing.FakeLM(lambda prompt: "Paris")):
        capital.run("France")._ipython_display_()
        icl.evaluate(capital, [icl.Example({"country": "France"}, "Paris")])._ipython_display_()
    assert re.search(r"(?s)capital .* tokens.*value Paris.*100\.0", capsys.readouterr().out)

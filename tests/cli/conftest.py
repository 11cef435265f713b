import sys

import pytest

from promptflow_icl.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Makes a runner of `icl WORDS LINE` in an empty folder. It keeps `out` and `err`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def runner(*words):
        def run(line):
            monkeypatch.setattr(sys, "argv", ["icl", *words, *line.split()])
            with pytest.raises(SystemExit) as exit_:
                main.main()
            run.out, run.err = capsys.readouterr()
            return exit_.value.code

        return run

    return runner

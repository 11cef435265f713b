import os
import signal
import sys
from pathlib import Path

import pytest

from promptflow_icl.cli import main

# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def vllm_url():
    if not (url := os.environ.get("ICL_TEST_VLLM_URL")):
        pytest.skip("ICL_TEST_VLLM_URL is not set")
    return url


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Makes a runner of `icl WORDS LINE WHOLE` in an empty folder. It keeps `out` and `err`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def runner(*words):
        def run(line, *whole):
            monkeypatch.setattr(sys, "argv", ["icl", *words, *line.split(), *map(str, whole)])
            with pytest.raises(SystemExit) as exit_:
                main.main()
            run.out, run.err = capsys.readouterr()
            return exit_.value.code

        return run

    return runner

import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[1] / "benchmarks" / "soak.py"


@pytest.mark.slow
def test_faults_and_kills_lose_double_and_leak_nothing():
    done = subprocess.run([sys.executable, SOAK, "1500"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "records lost: 0 " in done.stdout

"""The time to a first answer, to `icl --help` and to stop: python benchmarks/startup.py"""

import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import mock_server
from peers import verdict

RUNS = 5
OURS = """
import sys, promptflow_icl as icl
@icl.step
def answer(question: str) -> str: ...
with icl.using(sys.argv[1]):
    assert answer("Why?") == "1003"
"""
DSPY = """
import sys, dspy
lm = dspy.LM("hosted_vllm/mock", api_base=sys.argv[1] + "/v1", api_key="none", cache=False)
dspy.configure(lm=lm)
assert dspy.Predict("question -> answer")(question="Why?").answer == "1003"
"""
HUNG = """
import sys, promptflow_icl as icl
@icl.step(lm=icl.connect(sys.argv[1], mode="chat"))
def answer(question: str) -> str: ...
answer.map([{"question": "Why?"}] * 1000)
"""


def seconds_to_stop(url: str) -> float:
    # A shell's background job ignores Ctrl-C, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-c", HUNG, url], stderr=subprocess.DEVNULL) as process:
        while httpx.get(f"{url}/counts", trust_env=False).json().get("sound", 0) < 64:
            time.sleep(0.1)
        started = time.perf_counter()
        process.send_signal(signal.SIGINT)
    return time.perf_counter() - started


def seconds(*command: str | Path) -> tuple[float, float]:
    """The median CPU time and wall-clock time, after a run that compiles the modules."""

    def clocks() -> tuple[float, float]:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()

    runs = []
    for _ in range(1 + RUNS):
        before = clocks()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        runs.append([end - start for start, end in zip(before, clocks(), strict=True)])
    cpu, wall = map(statistics.median, zip(*runs[1:], strict=True))
    return cpu, wall


def main() -> None:
    with mock_server.running(latency=0) as url, tempfile.TemporaryDirectory() as bytecode:
        os.environ |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        own, peer = (seconds(sys.executable, "-c", script, url)[0] for script in (OURS, DSPY))
        print(f"Import and one call, CPU seconds: ours {own:.2f}, DSPy {peer:.2f}")
        verdict("ours / DSPy", own / peer, most=1)
        cpu, wall = seconds(Path(sys.executable).with_name("icl"), "--help")
        print(f"icl --help: {cpu:.2f} CPU seconds")
        verdict("wall-clock seconds", wall, most=0.4)
    with mock_server.running(latency=3600) as url:
        print("Ctrl-C while 64 calls hang")
        verdict("wall-clock seconds", seconds_to_stop(url), most=2)


if __name__ == "__main__":
    main()

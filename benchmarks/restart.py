"""A real vLLM dies and starts again in mid-run: python benchmarks/restart.py

Needs `vllm` on PATH. The first server is launched by a process that is then killed with SIGKILL.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import promptflow_icl as icl

SERVE = ["HuggingFaceTB/SmolLM2-135M-Instruct", "--max-model-len", "1024"]
LAUNCH = f"""
import sys, promptflow_icl as icl
print(lm := icl.connect("vllm:{" ".join(SERVE)}"), flush=True)
sys.stdin.read()
"""
EXAMPLES = [icl.Example({"question": f"What is {n} plus {n % 7}?"}, n + n % 7) for n in range(32)]


@icl.step(max_tokens=6)
def add(question: str) -> int:
    raise NotImplementedError


def evaluate(url: str, under_way: threading.Event) -> icl.Evaluation:
    answers = []

    def metric(prediction: int, expected: int) -> bool:
        answers.append(prediction)
        if len(answers) == len(EXAMPLES) // 3:
            under_way.set()
        return prediction == expected

    try:
        with icl.using(icl.connect(url)):
            return icl.evaluate(add, EXAMPLES, metric, concurrency=4)
    finally:
        under_way.set()


def outcomes(result: icl.Evaluation) -> list[tuple[object, ...]]:
    return [(r["id"], r["prediction"], r.get("error")) for r in result.records]


def main() -> bool:
    with contextlib.ExitStack() as stack:
        parent = subprocess.Popen([sys.executable, "-c", LAUNCH], stdin=-1, stdout=-1, text=True)
        stack.callback(parent.kill)
        assert parent.stdout
        [(url, port)] = re.findall(r"(http://[\d.]+:(\d+))", parent.stdout.readline())
        calm = evaluate(url, threading.Event())
        run = ThreadPoolExecutor(1).submit(evaluate, url, under_way := threading.Event())
        under_way.wait()
        family, killed = psutil.Process(parent.pid).children(recursive=True), time.perf_counter()
        parent.kill()
        parent.wait()
        _, alive = psutil.wait_procs(family, timeout=30)
        print(f"Of {len(family)} processes, {len(alive)} outlived their parent (target 0).")
        print(f"They were gone after {time.perf_counter() - killed:.1f} s.")
        interrupted = not run.done()
        again = subprocess.Popen(
            ["vllm", "serve", *SERVE, "--host", "127.0.0.1", "--port", port],
            env={**os.environ, "VLLM_NO_USAGE_STATS": "1"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        stack.callback(again.wait)
        stack.callback(again.terminate)
        result = run.result()
        print(f"The run ended {time.perf_counter() - killed:.0f} s after the kill.")
    same = sum(a == b for a, b in zip(outcomes(calm), outcomes(result), strict=True))
    print(f"{same} of {result.n} records equal an undisturbed run's; {result.failed} failed.")
    return interrupted and not alive and same == len(EXAMPLES)


if __name__ == "__main__":
    sys.exit(not main())

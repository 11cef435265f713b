"""Memory of a long run and its rerun, and a large report: python benchmarks/large_runs.py"""

import multiprocessing
import resource
import shutil
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM


class Filler:
    def search(self, query: str, k: int) -> list[icl.Passage]:
        return [icl.Passage(title=f"Page {n}", text=f"{query} " * 40) for n in range(k)]


@icl.retrieve(Filler(), k=4)
@icl.self_consistency(4)
@icl.step
def answer(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


def peak_megabytes(count: int, folder: Path) -> float:
    def reply(prompt: str) -> str:
        lm.requests.clear()  # The fake model's own record is not the evaluation's memory.
        return "no" if "7?" in prompt else "yes"

    examples = [icl.Example({"question": f"Is it {n}?"}, "yes") for n in range(count)]
    with icl.using(lm := FakeLM(reply, identity="scripted")):
        icl.evaluate(answer, examples, out=folder / str(count))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        for count in (1000, 5000):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                first, again = (pool.apply(peak_megabytes, (count, Path(name))) for _ in range(2))
            print(f"{count} examples: {first:.0f} MB, and {again:.0f} MB after a rerun")
        report = icl.write_report(Path(name, "5000"))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector(".row")
        opened = time.perf_counter()
        page.select_option("#show", "wrong")
        page.get_by_text("500 of 5,000").wait_for()
        size, filtered = report.stat().st_size / 1e6, time.perf_counter() - opened
        print(f"{size:.0f} MB report: open {opened - started:.2f} s, filter {filtered:.2f} s")


if __name__ == "__main__":
    main()

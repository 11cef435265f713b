"""What an update costs beside a build, and whether search slows down as updates pile up.

    python benchmarks/updates.py                # 100,000 passages, 1,000 updates
    python benchmarks/updates.py --keep FOLDER --seconds 240    # in pieces: run it until it ends

No model runs, so the build is as cheap as it can be, and an update's share as large.
"""

import argparse
import itertools
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from scale import WORDS, Clustered, made_up

import promptflow_icl as icl

PASSAGES_A_FILE, PASSAGES_AN_UPDATE, QUERIES = 100, 5, 200


def write_file(path: Path, first: int, texts: Iterable[str]) -> None:
    rows = ({"title": f"p{number}", "text": text} for number, text in enumerate(texts, first))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def cost(work: Callable[[], object]) -> tuple[float, int]:
    """CPU seconds, and bytes written to any file, temporary ones included."""

    def written() -> int:
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    seconds, size = time.process_time(), written()
    work()
    return time.process_time() - seconds, written() - size


def search_ms(indexes: dict[str, icl.Index], count: int) -> dict[str, float]:
    """The median CPU time of a search. The indexes take turns, so that noise falls on all."""
    times: dict[str, list[float]] = {name: [] for name in indexes}
    for number, text in enumerate(made_up(QUERIES, 8, seed=2)):
        for name, index in indexes.items():
            start = time.process_time()
            index.search(f"p{2 * count + 31 * number}: {text}", 10)
            times[name].append(1000 * (time.process_time() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def run(folder: Path, count: int, updates: int, seconds: float) -> None:
    docs, log, embedder = folder / "docs", folder / "costs.json", Clustered()
    stop = time.monotonic() + seconds

    def build(name: str) -> icl.Index:
        return icl.Index.build(docs, folder / name, embedder=embedder, reranker=None)

    if not log.exists():
        docs.mkdir(parents=True, exist_ok=True)
        texts = made_up(count, WORDS, seed=1)
        for first in range(0, count, PASSAGES_A_FILE):
            write_file(docs / f"{first}.jsonl", first, itertools.islice(texts, PASSAGES_A_FILE))
        built = cost(lambda: build("updated"))
        shutil.copytree(folder / "updated", folder / "before")
        log.write_text(json.dumps([built]))
    costs = json.loads(log.read_text())
    index = icl.Index.open(folder / "updated", embedder=embedder)
    added = list(made_up(updates * PASSAGES_AN_UPDATE, WORDS, seed=3))
    for number in range(len(costs) - 1, updates):
        if time.monotonic() > stop:
            print(f"{number:,} updates so far. Run it again.")
            return
        first = number * PASSAGES_AN_UPDATE
        # The names fall all over the order of the files.
        name = f"{number * 7919 % count}-new.jsonl"
        write_file(docs / name, count + first, added[first : first + PASSAGES_AN_UPDATE])
        log.write_text(json.dumps(costs := [*costs, cost(index.update)]))

    (build_seconds, build_bytes), *each = costs
    size = sum(file.stat().st_size for file in (folder / "before").rglob("*"))
    print(f"Build: {build_seconds:.1f} CPU s and {build_bytes / 1e6:.0f} MB written")
    print(f"Index: {size / 1e6:.0f} MB")
    mean = statistics.fmean(c[0] for c in each), statistics.fmean(c[1] for c in each)
    most = max(c[0] for c in each), max(c[1] for c in each)
    for name, (took, wrote) in {"First": each[0], "Mean": mean, "Costliest": most}.items():
        print(f"{name} update: {took:.2f} s, {took / build_seconds:.2%} of the build;", end=" ")
        print(f"{wrote / 1e6:.2f} MB, {wrote / size:.2%} of the index")
    build("fresh")
    names = "before", "updated", "fresh"
    times = search_ms({n: icl.Index.open(folder / n, embedder=embedder) for n in names}, count)
    print("Search:", ", ".join(f"{name} {ms:.2f} ms" for name, ms in times.items()))
    print("Segments:", len(list(folder.glob("updated/segment-*"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="work in this folder, and resume there")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="then stop")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(options.keep or Path(folder), options.passages, options.updates, options.seconds)


if __name__ == "__main__":
    main()

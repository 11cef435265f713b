"""An evaluation through faults and kills: python benchmarks/soak.py [QUESTIONS]

The mock fails one request in ten. It exits with 1 if a record is lost, doubled or wrong, or if
threads, sockets or memory leak.
"""

import json
import multiprocessing
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import mock_server
import psutil
from mock_server import FAULTS, right_answer
from peers import alone

import promptflow_icl as icl
from promptflow_icl.evaluation.folder import RECORDS, Record, read_run

IN_FLIGHT, DEADLINE, MOST_RERUNS = 64, 3, 8
# Early, so that one long sitting follows, in which a leak would show.
KILLS = (0.1, 0.2, 0.3)
MOST_GROWTH_MB = 10


@icl.self_consistency(3)
@icl.step
def answer(question: str) -> int:
    raise NotImplementedError


def held() -> tuple[int, int, float]:
    process = psutil.Process()
    return (
        threading.active_count(),
        len(process.net_connections()),
        process.memory_info().rss / 2**20,
    )


def sitting(url: str, folder: Path, count: int) -> list[tuple[int, int, float]]:
    """Gives the threads, sockets and megabytes held at every 100th answer, and at the end."""
    samples = []

    def metric(prediction: int, expected: int) -> bool:
        if expected % 100 == 0:
            samples.append(held())
        return prediction == expected

    examples = [icl.Example({"question": f"#{n}?"}, right_answer(n)) for n in range(count)]
    with icl.connect(url, timeout=DEADLINE) as lm, icl.using(lm):
        icl.evaluate(answer, examples, metric, out=folder, concurrency=IN_FLIGHT)
    time.sleep(1)
    return [*samples, held()]


def killed_sitting(url: str, folder: Path, count: int, records: int) -> None:
    client = multiprocessing.get_context("spawn").Process(target=sitting, args=(url, folder, count))
    client.start()
    while not (folder / RECORDS).exists() or (folder / RECORDS).read_bytes().count(b"\n") < records:
        assert client.is_alive(), "the client ended before it was killed"
        time.sleep(0.2)
    client.kill()
    client.join()


def finished(folder: Path) -> dict[int, Record]:
    return {record["position"]: record for record in read_run(folder) if "error" not in record}


def soak(url: str, folder: Path, count: int) -> bool:
    stages = []
    for share in KILLS:
        killed_sitting(url, folder, count, int(share * count))
        stages.append(finished(folder))
    *during, (threads, sockets, _) = alone(sitting, url, folder, count)
    stages.append(finished(folder))
    failed, recorded = count - len(stages[-1]), sum(1 for _ in read_run(folder))
    while len(stages[-1]) < count and len(stages) <= len(KILLS) + MOST_RERUNS:
        alone(sitting, url, folder, count)
        stages.append(finished(folder))
    records, served = list(read_run(folder)), httpx.get(f"{url}/counts", trust_env=False).json()
    most_threads, most_sockets, _ = map(max, zip(*during, strict=True))
    early, late = during[len(during) // 4][2], during[-1][2]
    print(f"Requests: {json.dumps(served)}")
    print(f"{failed} of {count:,} failed; {len(stages) - len(KILLS) - 1} reruns tried those again.")
    print(f"At most {most_threads} threads and {most_sockets} sockets.")
    print(f"Resident MB: {early:.0f} a quarter into the long sitting, and {late:.0f} at its end.")
    faults = {
        "kinds of fault that were never served": len(set(FAULTS) - served.keys()),
        "records lost": count - recorded + count - len(stages[-1]),
        "records doubled": len(records) - len({record["id"] for record in records}),
        "records wrong": sum(r["prediction"] != right_answer(r["position"]) for r in records),
        "finished records changed or run again": sum(
            stages[-1].get(position) != record
            for stage in stages
            for position, record in stage.items()
        ),
        "threads left, beside the main one and the HTTP loop": threads - 2,
        "sockets left": sockets,
        f"megabytes gained beyond {MOST_GROWTH_MB}": max(0, round(late - early) - MOST_GROWTH_MB),
    }
    for what, number in faults.items():
        print(f"  {what}: {number} (target 0)")
    return not any(faults.values())


if __name__ == "__main__":
    with mock_server.running(0.05, fault_rate=0.1) as url, tempfile.TemporaryDirectory() as name:
        sys.exit(not soak(url, Path(name), int(sys.argv[1]) if sys.argv[1:] else 20_000))

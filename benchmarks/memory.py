"""The client's memory from 5,000 to 50,000 calls: python benchmarks/memory.py"""

import mock_server
import psutil
from call_cost import answer, questions
from peers import verdict

import promptflow_icl as icl

BATCH, CALLS, IN_FLIGHT = 5000, 50_000, 256


def main() -> None:
    megabytes = []
    with mock_server.running() as url, icl.using(icl.connect(url, concurrency=IN_FLIGHT)):
        for first in range(0, CALLS, BATCH):
            rows = ({"question": text} for text in questions(range(first, first + BATCH)))
            answer.map(rows, concurrency=IN_FLIGHT)
            megabytes.append(psutil.Process().memory_info().rss / 2**20)
    print(f"Resident MB after each {BATCH:,} calls:", *map(round, megabytes))
    verdict("last / first", megabytes[-1] / megabytes[0], most=1.1)


if __name__ == "__main__":
    main()

import itertools
import threading
from contextlib import closing

import pytest

from promptflow_icl.core.threads import as_finished


@pytest.mark.parametrize("count", [0, 99, 100, 101, 200, 201, 450])
def test_each_item_runs_once_on_no_more_threads_than_the_limit(count):
    outcomes = list(as_finished(lambda n: (n, threading.current_thread()), range(count), 100))
    assert sorted((place, done.result()[0]) for place, done in outcomes) == [
        (n, n) for n in range(count)
    ]
    assert len({done.result()[1] for _, done in outcomes}) <= 100


def test_no_item_starts_after_the_run_is_closed():
    started, under_way, go = {}, threading.Semaphore(0), threading.Event()

    def work(number):
        started[number] = threading.current_thread()
        under_way.release()
        assert not number or go.wait(30)

    with closing(as_finished(work, itertools.count(), 100)) as outcomes:
        next(outcomes)
        assert all(under_way.acquire(timeout=30) for _ in range(100))
    go.set()
    for thread in list(started.values()):
        thread.join()
    assert sorted(started) == list(range(100))

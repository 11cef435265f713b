import gc
import itertools
import threading
from contextlib import closing

import pytest

from promptflow_icl.core.threads import as_finished, each


@pytest.mark.parametrize("count", [0, 99, 100, 101, 200, 201, 450])
def test_each_item_runs_once_on_no_more_threads_than_the_limit(count):
    outcomes = list(as_finished(lambda n: (n, threading.current_thread()), range(count), 100))
    assert sorted((place, done.result()[0]) for place, done in outcomes) == [
        (n, n) for n in range(count)
    ]
    assert len({done.result()[1] for _, done in outcomes}) <= 100


def test_items_that_were_drawn_ahead_do_not_start_after_the_run_is_closed():
    started, under_way, go = {}, threading.Semaphore(0), threading.Event()

    def work(number):
        started[number] = threading.current_thread()
        under_way.release()
        assert not number or go.wait(30)

    with closing(as_finished(work, itertools.count(), 100)) as outcomes:
        next(outcomes)
        assert all(under_way.acquire(timeout=30) for _ in range(101))
    go.set()
    for thread in list(started.values()):
        thread.join()
    assert sorted(started) == list(range(101))


def test_the_collector_is_as_it_was_after_nested_runs_and_errors():
    young, _, old = before = gc.get_threshold()
    seen = each(lambda _: each(lambda _: gc.get_threshold(), [1, 2]), [1, 2], limit=500)
    assert seen == [[(young, 500, old)] * 2] * 2
    with pytest.raises(ZeroDivisionError):
        each(lambda n: 1 / n, [0, 0], limit=500)
    assert gc.get_threshold() == before

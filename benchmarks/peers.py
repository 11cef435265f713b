"""What the client's benchmarks share: the peers at their best, and how a ratio is printed."""

import asyncio
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, ParamSpec, TypeVar

import httpx
from httpx_aiohttp import AiohttpTransport

P = ParamSpec("P")
R = TypeVar("R")

# Else DSPy fetches a price list from the internet, and keeps a cache in the home folder.
_cache = tempfile.TemporaryDirectory()
os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DSPY_CACHEDIR": _cache.name}


def alone(work: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Run in a fresh process, so that no contender carries another's heap or threads."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args, **kwargs).result()


def verdict(what: str, ratio: float, *, least: float = 0, most: float = float("inf")) -> None:
    target = f"at least {least:g}" if least else f"at most {most:g}"
    print(
        f"  {what}: {ratio:.2f} (target {target}): {'met' if least <= ratio <= most else 'MISSED'}"
    )


def dspy_at(url: str, model: str, connections: int | None, **sampling: Any) -> Any:
    """The dspy module, with no cache, history, traces or pricing; with None, at its defaults."""
    import dspy
    from dspy.clients.engines import AsyncLM15Engine, LM15Engine
    from dspy.lm15 import RouterConfig

    name, url = f"hosted_vllm/{model}", f"{url}/v1"
    if connections is None:
        dspy.configure(lm=dspy.LM(name, api_base=url, api_key="none", **sampling))
        return dspy
    # Its own engines stop at 100 connections.
    route = RouterConfig(env={}, base_urls={"vllm": url}, max_connections=connections)
    engines = {"engine": LM15Engine(route), "async_engine": AsyncLM15Engine(route)}
    dspy.configure(
        lm=dspy.LM(name, cache=False, **engines, **sampling),
        disable_history=True,
        max_trace_size=0,
        warn_on_type_mismatch=False,
        num_threads=connections,
    )
    return dspy


async def post_all(url: str, jobs: Iterable[Sequence[dict[str, Any]]], in_flight: int) -> None:
    """Bare httpx on aiohttp. A job's bodies are sent one after another."""
    transport = AiohttpTransport(verify=False, limits=httpx.Limits(max_connections=None))
    waiting, address = iter(jobs), httpx.URL(f"{url}/v1/chat/completions")
    async with httpx.AsyncClient(transport=transport, timeout=None) as client:

        async def work() -> None:
            for job in waiting:
                for body in job:
                    assert (await client.post(address, json=body)).json()["choices"]

        await asyncio.gather(*(work() for _ in range(in_flight)))

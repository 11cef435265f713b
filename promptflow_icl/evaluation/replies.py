"""Models' replies, recorded so that a rerun pays only for the requests that have changed."""

import hashlib
import json
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from promptflow_icl.core.scope import current, within
from promptflow_icl.evaluation.lines import end_last_line, json_lines
from promptflow_icl.files import append_json, as_data_error
from promptflow_icl.plain import plain
from promptflow_icl.types import LM, ModelInfo, Prompt, Reply, Request

# By request: the reply as JSON data, and its share of the run's seconds.
Recorded: TypeAlias = Mapping[str, tuple[Any, float]]

_REPLY = TypeAdapter(Reply)


class Replay:
    """Answers the requests of one piece of work from its recorded replies, and notes new ones."""

    def __init__(self, recorded: Recorded) -> None:
        # The replies that a model gave now, by request.
        self.new: dict[str, Reply] = {}
        # What the replies that were used again took when they were paid for.
        self.seconds: list[float] = []
        # The names of models that cannot say which weights they run, so nothing was recorded.
        self.unidentified: set[str] = set()
        self._recorded = recorded
        self._repeats = Counter[str]()
        self._lock = threading.Lock()

    def intercept(self, lm: LM) -> LM:
        return _ReplayingLM(lm, self)

    def intercepting(self) -> AbstractContextManager[None]:
        """Every model call in the block goes through this, whichever model its step names."""
        outer = current().intercept or (lambda lm: lm)
        return within(intercept=lambda lm: self.intercept(outer(lm)))

    def submit(
        self, lm: LM, request: Request, on_text: Callable[[str], None] | None
    ) -> Future[Reply]:
        # Read for each request, since a server's weights can be swapped during a run.
        if not isinstance(identity := getattr(lm, "identity", None), str):
            self.unidentified.add(lm.info.name)
            return lm.submit(request, on_text)
        key, outcome = self._key(identity, request), Future[Reply]()
        if reply := self._find(key):
            if on_text:
                on_text(reply.completions[0].text)
            outcome.set_result(reply)
            return outcome

        def settle(sent: Future[Reply]) -> None:
            if sent.cancelled():
                outcome.cancel()
            elif outcome.set_running_or_notify_cancel():
                if error := sent.exception():
                    outcome.set_exception(error)
                else:
                    # Noted before the caller wakes, which may be the end of the work.
                    self.new[key] = sent.result()
                    outcome.set_result(sent.result())

        sent = lm.submit(request, on_text)
        outcome.add_done_callback(lambda _: sent.cancel())
        sent.add_done_callback(settle)
        return outcome

    def _key(self, identity: str, request: Request) -> str:
        """A request that is sent twice may get two replies, so each sending has its own key."""
        key = hashlib.sha256(json.dumps(plain([identity, request])).encode()).hexdigest()[:32]
        with self._lock:
            self._repeats[key] += 1
            return f"{key}-{self._repeats[key]}"

    def _find(self, key: str) -> Reply | None:
        with suppress(KeyError, TypeError, ValueError):  # A damaged reply is asked for again.
            stored, seconds = self._recorded[key]
            if (reply := _REPLY.validate_python(stored)).completions:
                self.seconds.append(float(seconds))
                return replace(reply, cached=True)
        return None


@dataclass(frozen=True)
class _ReplayingLM:
    lm: LM
    replay: Replay

    @property
    def info(self) -> ModelInfo:
        return self.lm.info

    def count_tokens(self, prompt: Prompt, /) -> int:
        return self.lm.count_tokens(prompt)

    def submit(
        self, request: Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[Reply]:
        return self.replay.submit(self.lm, request, on_text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.lm, name)


class ReplyLog:
    """A file of replies, grouped by the piece of work that asked for them. It only grows.

    Only the places of its lines are held in memory. The caller sees that it has one writer.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: dict[str, list[int]] = defaultdict(list)
        self._writing = threading.Lock()
        if path.is_file():
            end_last_line(path)
            with as_data_error(path), path.open("rb") as file:
                for _, offset, line in json_lines(file):
                    if isinstance(line, dict) and isinstance(line.get("replies"), dict):
                        self._offsets[str(line.get("for"))].append(offset)

    def read(self, name: str) -> Recorded:
        replies: dict[str, tuple[Any, float]] = {}
        if offsets := self._offsets.get(name):
            with as_data_error(self._path), self._path.open("rb") as file:
                for offset in offsets:
                    file.seek(offset)
                    line = json.loads(file.readline())
                    share = line.get("seconds_each")
                    replies |= {key: (reply, share) for key, reply in line["replies"].items()}
        return replies

    def add(self, name: str, replies: Mapping[str, Reply], seconds: float = 0.0) -> None:
        if replies:
            share = round(seconds / len(replies), 6)
            stored = {
                key: _REPLY.dump_python(reply, exclude_defaults=True)
                for key, reply in replies.items()
            }
            with self._writing:
                offset = self._path.stat().st_size if self._path.exists() else 0
                append_json(self._path, {"for": name, "seconds_each": share, "replies": stored})
                self._offsets[name].append(offset)

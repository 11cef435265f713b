"""Writes a run's records, so that a rerun neither mixes results of two programs nor loses any.

A rerun starts with the examples that the folder has finished, and writes nothing while their
results come out the same. Once all have, it goes on with the rest. If one differs, the folder's
run is first copied to earlier/N, and only what this rerun has confirmed stays.
"""

import itertools
import json
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import (
    EARLIER,
    MANIFEST,
    RECORDS,
    REPLIES,
    VERSION,
    Manifest,
    Record,
    locked,
    read_manifest,
    read_run,
    write_manifest,
)
from promptflow_icl.evaluation.lines import end_last_line
from promptflow_icl.files import append_json, as_data_error, replacing
from promptflow_icl.plain import digest

_OWN_FILES = (RECORDS, REPLIES, "predictions.json")
# Files that are made from the records, and would be out of date beside new ones.
_DERIVED = ("predictions.json", "report.html", "comparison.html")
# Which example pays for a request that several share depends on timing, so cost is not compared.
_COSTS = ("usage", "usage_by_model", "judge_usage", "wall_seconds")


@contextmanager
def open_run(
    folder: Path, settings: dict[str, Any], plan: Mapping[str, Record]
) -> Iterator["RunWriter"]:
    """`plan` has, by id, the `example` and `inputs` that each record will have."""
    with locked(folder):
        writer = RunWriter(folder, settings, plan)
        try:
            yield writer
        finally:
            writer.close()


class RunWriter:
    """It starts by checking new records against the folder's, and then goes over to writing."""

    def __init__(self, folder: Path, settings: dict[str, Any], plan: Mapping[str, Record]) -> None:
        self.manifest = Manifest(settings, VERSION, len(plan), uuid.uuid4().hex)
        # The fingerprints of the folder's finished examples, until each is confirmed.
        self.unconfirmed: dict[str, str] = {}
        self._folder = folder
        self._confirmed: set[str] = set()
        self._held_back: list[Record] = []
        self._needs_tidying = self._outdated = False
        if (folder / MANIFEST).exists():
            self._outdated = self._read_earlier(plan)
        elif taken := [name for name in _OWN_FILES if (folder / name).exists()]:
            raise DataError(f"{folder} holds a {taken[0]} of another kind. Choose another folder.")
        self._checking = bool(self.unconfirmed) or self._outdated
        if not self._checking:
            self._start_writing()

    def _read_earlier(self, plan: Mapping[str, Record]) -> bool:
        """Note what is finished. Tells whether the settings or the examples have changed."""
        earlier, inputs = read_manifest(self._folder), set()
        outdated = earlier.settings != self.manifest.settings
        for record in read_run(self._folder):
            inputs.add(digest(record["inputs"]))
            outdated |= plan.get(record["id"], {}).get("example") != record["example"]
            if "error" in record:
                self._needs_tidying = True
            else:
                self.unconfirmed[record["id"]] = _fingerprint(record)
        if self.unconfirmed:
            self._refuse_another_run(earlier, inputs, plan)
        if not outdated:
            self.manifest = replace(self.manifest, id=earlier.id)
        return outdated

    def _refuse_another_run(
        self, earlier: Manifest, inputs: set[str], plan: Mapping[str, Record]
    ) -> None:
        advice = "Choose another folder, or delete this one."
        if earlier.program != self.manifest.program:
            held = f"a run of '{earlier.program}'" if earlier.program else "a server's traces"
            raise DataError(
                f"{self._folder} holds {held}, and this is '{self.manifest.program}'. {advice}"
            )
        if inputs.isdisjoint(digest(planned["inputs"]) for planned in plan.values()):
            raise DataError(f"{self._folder} holds a run on other examples. {advice}")
        if earlier.version == 1:
            warnings.warn(
                f"{self._folder} holds a run in format 1, which has no replies to use again, "
                "so the model is asked about every example.",
                stacklevel=2,
            )

    def add(self, record: Record) -> None:
        if not self._checking:
            append_json(self._folder / RECORDS, record)
        elif not self._outdated and record["id"] not in self.unconfirmed:
            self._held_back.append(record)
        elif not self._outdated and self.unconfirmed[record["id"]] == _fingerprint(record):
            del self.unconfirmed[record["id"]]
            self._confirmed.add(record["id"])
            if not self.unconfirmed:
                self._start_writing()
        else:
            self._held_back.append(record)
            self._start_afresh()

    def close(self) -> None:
        """Leave one line for each example."""
        if self._needs_tidying and not self._checking:
            self._rewrite(keep=None)

    def _start_writing(self) -> None:
        write_manifest(self._folder, self.manifest)
        with as_data_error(self._folder):
            (self._folder / RECORDS).touch()
        self._needs_tidying |= end_last_line(self._folder / RECORDS)
        self._checking = False
        for record in self._held_back:
            self.add(record)
        self._held_back.clear()

    def _start_afresh(self) -> None:
        kept_in = self._set_aside() if self.unconfirmed else None
        self._rewrite(keep=self._confirmed)
        self._needs_tidying = False
        self.manifest = replace(self.manifest, id=uuid.uuid4().hex)
        self._start_writing()
        if kept_in:
            warnings.warn(
                f"This run differs from the one in {self._folder}, which is kept in {kept_in}.",
                stacklevel=2,
            )

    def _set_aside(self) -> Path:
        places = (self._folder / EARLIER / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        with as_data_error(place):
            place.mkdir(parents=True)
            # The manifest goes last, since a folder without one is no run.
            for name in (RECORDS, MANIFEST):
                shutil.copy2(self._folder / name, place / name)
            for name in _DERIVED:
                if (self._folder / name).is_file():
                    (self._folder / name).replace(place / name)
        return place

    def _rewrite(self, keep: set[str] | None) -> None:
        with replacing(self._folder / RECORDS) as file:
            for record in read_run(self._folder):
                if keep is None or record["id"] in keep:
                    file.write(json.dumps(record) + "\n")


def _fingerprint(record: Record) -> str:
    """The same for two records that differ only in timing and cost."""
    left_out = (*_COSTS, "trace", "judge_traces")
    fields = {name: value for name, value in record.items() if name not in left_out}
    traces = [record.get("trace") or {}, *record.get("judge_traces", [])]
    return digest([fields, sorted(node for trace in traces for node in _nodes(trace))])


def _nodes(trace: Mapping[str, Any]) -> Iterator[str]:
    """Calls that run side by side are traced in any order, so each has a digest of its own."""
    asked = [
        digest([exchange.get(part) for part in ("model", "prompt", "messages", "completions")])
        for exchange in trace.get("exchanges", [])
        if exchange.get("completions")
    ]
    found = [
        [passage.get(part) for part in ("id", "title", "text")]
        for passage in (*trace.get("passages", []), *trace.get("ranked", []))
    ]
    ranked = [round(each["probability"], 2) for each in trace.get("probabilities", [])]
    yield digest([trace.get("name"), trace.get("queries"), sorted(asked), found, ranked])
    for child in trace.get("children", []):
        yield from _nodes(child)

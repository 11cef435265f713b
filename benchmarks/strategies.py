"""Each strategy's paired gain and its cost in tokens, on your model.

python benchmarks/strategies.py DATA --lm http://localhost:8000            every job
python benchmarks/strategies.py DATA trec gsm8k:bare,rationale --lm URL    some jobs or programs
python benchmarks/strategies.py DATA                                       only the table and plot

Stop it at any time: a rerun with the same --out pays for no usable reply twice. It writes table.md
and strategies.png there, from the examples that both programs of a pair have finished.

DATA holds the public sets in their own layouts: hotpotqa/{dev,train}.json, musique/dev.jsonl,
2wiki/{dev,corpus}.json, gsm8k/{test,train}.jsonl and trec/{test,train}.csv (text,label).
TREC's labels are words: abbreviation, description, entity, location, number and person.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from strategy_jobs import JOBS, Inputs

import promptflow_icl as icl
from promptflow_icl.files import append_json
from promptflow_icl.plain import digest

METRIC_NAMES = {"f1": "F1", "recall_at_5": "Recall@5", "accuracy": "Accuracy"}


@dataclass(frozen=True)
class Row:
    """A program beside its baseline. Each pair of figures has the baseline's first."""

    task: str
    program: str
    baseline: str
    metric: str
    n: int
    scores: tuple[float, float]
    gain: icl.Score
    tokens: tuple[float, float]
    failed: tuple[int, int]

    def save(self, path: Path) -> None:
        """Another benchmark adds its row to the table by saving it as OUT/NAME.row.json."""
        path.write_text(json.dumps(asdict(self)), "utf-8")


class FullCost:
    """A cached model whose replies count their first cost, so a shared prompt is not free."""

    def __init__(self, lm: icl.LM, ledger: Path) -> None:
        self._lm, self._ledger = lm, ledger
        lines = ledger.read_text("ascii").splitlines() if ledger.exists() else []
        self._costs = {key: icl.Usage(**usage) for key, usage in map(json.loads, lines)}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lm, name)

    def submit(
        self, request: icl.Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[icl.Reply]:
        key, counted = digest(request), Future[icl.Reply]()

        def count(sent: Future[icl.Reply]) -> None:
            if sent.cancelled() or not counted.set_running_or_notify_cancel():
                counted.cancel()
            elif error := sent.exception():
                counted.set_exception(error)
            else:
                if not (reply := sent.result()).cached:
                    self._costs[key] = reply.usage
                    append_json(self._ledger, [key, asdict(reply.usage)])
                counted.set_result(replace(reply, usage=self._costs.get(key, reply.usage)))

        sent = self._lm.submit(request, on_text)
        counted.add_done_callback(lambda _: sent.cancel())
        sent.add_done_callback(count)
        return counted


def claim(out: Path, model: str) -> None:
    """One table holds one model's figures."""
    path = out / "model.txt"
    if path.exists() and (earlier := path.read_text("utf-8")) != model:
        raise icl.DataError(f"{out} holds the runs of {earlier}. Give another --out for {model}.")
    out.mkdir(parents=True, exist_ok=True)
    path.write_text(model, "utf-8")


def run(options: argparse.Namespace) -> None:
    cache = options.out / "replies.db"
    model = icl.connect(options.lm, cache=cache, timeout=options.timeout, thinking=options.thinking)
    claim(options.out, model.info.name + (", thinking" if options.thinking else ""))
    counted: Any = FullCost(model, options.out / "costs.jsonl")
    for name, _, wanted in (job.partition(":") for job in options.jobs or JOBS):
        limit = options.limit or JOBS[name].examples
        given = Inputs(
            options.data, options.indexes, model.info, limit, options.tokens, options.concurrency
        )
        with skipping(name), icl.using(counted):
            work = JOBS[name].prepare(given)
            # One program at a time, so that the server's prefix cache covers its demonstrations.
            for program in wanted.split(",") if wanted else work.programs:
                with skipping(f"{name}:{program}"):
                    result = icl.evaluate(
                        work.programs[program](),
                        work.examples,
                        work.metrics,
                        out=options.out / name / program,
                        concurrency=options.concurrency,
                    )
                    print(f"{name}:{program}", json.dumps(result.figures()), flush=True)


@contextlib.contextmanager
def skipping(name: str) -> Iterator[None]:
    """A data set that is missing, or a strategy that the server cannot do, spoils no other row."""
    try:
        yield
    except icl.LMUnavailable:
        raise
    except icl.Error as error:
        print(f"Skipped {name}: {error}", file=sys.stderr)


def finished_rows(out: Path) -> Iterator[Row]:
    for name, job in JOBS.items():
        for program, baseline, metric in job.pairs:
            folders = out / name / baseline, out / name / program
            records = [folder / "records.jsonl" for folder in folders]
            if not all(path.exists() and path.stat().st_size for path in records):
                continue
            paired = icl.compare(*folders)
            old, new = paired.before, paired.after
            yield Row(
                job.title,
                program,
                baseline,
                METRIC_NAMES[metric],
                new.n,
                (old.scores[metric].mean, new.scores[metric].mean),
                paired.gains[metric],
                (old.usage.total_tokens / old.n, new.usage.total_tokens / new.n),
                (old.failed, new.failed),
            )
    for path in sorted(out.glob("*.row.json")):
        row = json.loads(path.read_text("utf-8"))
        yield Row(**row | {"gain": icl.Score(**row["gain"])})


def table(rows: list[Row]) -> str:
    lines = [
        "| Task | From | To | N | Metric | Score | Gain (95% interval) | Tokens each | Failed |",
        "|---" * 9 + "|",
    ]
    for row in rows:
        scores = "{:.1f} → {:.1f}".format(*row.scores)
        tokens = "{:,.0f} → {:,.0f}".format(*row.tokens)
        failed = "{} → {}".format(*row.failed)
        names = [row.task, row.baseline, row.program, str(row.n), row.metric]
        lines.append(f"| {' | '.join([*names, scores, f'{row.gain:+}', tokens, failed])} |")
    return "\n".join(lines) + "\n"


def plot(rows: list[Row], model: str, path: Path) -> None:
    figure = Figure((9.5, 1.3 + 0.42 * len(rows)), layout="constrained")
    gains, costs = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for place, row in enumerate(rows):
        gain = row.gain
        colour = "#0072B2" if gain.low > 0 else "#D55E00" if gain.high < 0 else "#777777"
        whiskers = [[gain.mean - gain.low], [gain.high - gain.mean]]
        gains.errorbar(gain.mean, place, xerr=whiskers, marker="o", color=colour)
    for side, (label, colour) in enumerate([("Baseline", "#BBBBBB"), ("Strategy", "#333333")]):
        places = [place + 0.36 * (side - 0.5) for place in range(len(rows))]
        bars = costs.barh(
            places, [row.tokens[side] for row in rows], 0.36, color=colour, label=label
        )
        costs.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=7)
    labels = [f"{r.program} over {r.baseline}\n{r.task}: {r.metric}, n={r.n}" for r in rows]
    gains.set_yticks(range(len(rows)), labels, fontsize=8)
    gains.set_ylim(len(rows) - 0.5, -0.5)
    gains.axvline(0, color="black", linewidth=0.6)
    gains.set_xlabel("Paired gain in points, with its 95% interval")
    costs.set_xlabel("Tokens for each example")
    costs.margins(x=0.15)
    costs.locator_params("x", nbins=3)
    for axes in gains, costs:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    figure.suptitle(model, parse_math=False)
    figure.savefig(path, dpi=120)


def checked_job(text: str) -> str:
    name, _, wanted = text.partition(":")
    if name not in JOBS:
        raise argparse.ArgumentTypeError(f"the jobs are {', '.join(JOBS)}")
    known = dict.fromkeys(program for pair in JOBS[name].pairs for program in pair[:2])
    if wanted and not known.keys() >= set(wanted.split(",")):
        raise argparse.ArgumentTypeError(f"the programs of {name} are {', '.join(known)}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a folder of the public data sets")
    parser.add_argument("jobs", nargs="*", type=checked_job, help=", ".join(JOBS))
    parser.add_argument("--lm", help="without it, nothing is run")
    parser.add_argument("--limit", type=int, help="examples for each job, in place of its own")
    parser.add_argument("--tokens", type=int, default=100_000, help="the budget of optimize")
    parser.add_argument("--out", type=Path, default=Path("runs/strategies"))
    parser.add_argument("--indexes", type=Path, default=Path("indexes/recall"))
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--thinking", action=argparse.BooleanOptionalAction)
    options = parser.parse_intermixed_args()
    try:
        if options.lm:
            with contextlib.suppress(KeyboardInterrupt):
                run(options)
        if not (rows := list(finished_rows(options.out))):
            advice = "A row needs a program and its baseline." if options.lm else "Give --lm."
            raise icl.DataError(f"No pair of programs in {options.out} has been run. {advice}")
    except icl.Error as error:
        parser.exit(1, f"Error: {error}\n")
    (options.out / "table.md").write_text(table(rows), "utf-8")
    plot(rows, (options.out / "model.txt").read_text("utf-8"), options.out / "strategies.png")
    print(table(rows))


if __name__ == "__main__":
    main()

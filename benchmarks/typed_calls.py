"""How often typed calls are valid at the first try: python benchmarks/typed_calls.py --lm URL

Each call's replies go into a JSON file, and a call that is already there is not made again.
tests/template/test_recorded_replies.py replays such a file.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from typed_cases import CASES, WITH_THINKING, Case

import promptflow_icl as icl
from promptflow_icl.template.render import show


def record(case: Case) -> dict[str, Any]:
    try:
        run = case.step.run(*case.arguments)
        trace, outcome = run.trace, {"value": show(run.value), "right": case.is_right(run.value)}
    except icl.ParseError as error:
        assert error.trace is not None
        trace, outcome = error.trace, {"error": str(error), "right": False}
    samples = [
        exchange.reply.completions[0] for node in trace.walk() for exchange in node.exchanges
    ]
    return {
        "replies": [{key: part for key, part in vars(one).items() if part} for one in samples],
        **outcome,
        "tokens": [trace.usage.prompt_tokens, trace.usage.completion_tokens],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm", required=True)
    parser.add_argument("--thinking", action="store_true", help="run six of the calls, with it")
    parser.add_argument("--only", nargs="+", metavar="CALL", help="such as 'label 1'")
    parser.add_argument("--timeout", type=float)
    parser.add_argument("--replies", type=Path, default=Path("typed-replies.json"))
    options = parser.parse_args()
    saved = json.loads(options.replies.read_text()) if options.replies.exists() else {}
    calls = saved.setdefault("thinking" if options.thinking else "default", {})
    names = options.only or (WITH_THINKING if options.thinking else [case.name for case in CASES])
    lm = icl.connect(options.lm, thinking=options.thinking or None, timeout=options.timeout)
    with lm, icl.using(lm):
        for case in CASES:
            if case.name in names and case.name not in calls:
                calls[case.name] = record(case)
                options.replies.write_text(json.dumps(saved, ensure_ascii=False, indent=1) + "\n")
                print(case.name, calls[case.name], flush=True)
    valid = [call for call in calls.values() if "value" in call]
    labels = [call["tokens"][1] for name, call in calls.items() if name.startswith("label ")]
    print(f"{len(valid)} of {len(calls)} valid")
    print(f"{sum(len(call['replies']) == 1 for call in valid)} valid in one request")
    print(f"{sum(call['right'] for call in valid)} right")
    print(f"A label took at most {max(labels, default=0)} tokens to write")


if __name__ == "__main__":
    main()

"""Which check of a sentence against its passage is right most often.

    python benchmarks/verifiers.py [--lm SPEC]

The passages and statements are model-written.
"""

import argparse
from collections.abc import Callable

import promptflow_icl as icl
from promptflow_icl.assistant.models import is_entailed
from promptflow_icl.assistant.steps import supports
from promptflow_icl.assistant.verification import is_entailed_by_a_sentence

# A passage, statements that it supports, and statements that it does not.
CASES = [
    (
        "The team lead approves leave. The director approves budgets.",
        ["Leave must be signed off by your team lead.", "Der Teamleiter genehmigt den Urlaub."],
        ["The director approves leave.", "Der Direktor genehmigt den Urlaub."],
    ),
    (
        "Hotels\nCity: London | Limit: 180\nCity: Berlin | Limit: 120",
        ["The hotel limit in Berlin is 120.", "In London you may spend up to 180 on a hotel."],
        ["The hotel limit in Berlin is 180.", "The hotel limit in Paris is 180."],
    ),
    (
        "- max_idle, the idle connections to keep. (Default 20)\n"
        "- max_total, the most connections allowed. (Default 100)",
        ["By default, at most 100 connections are allowed.", "`max_idle` defaults to 20."],
        ["By default, at most 20 connections are allowed.", "The passages give no default."],
    ),
    (
        "Redirects are not followed by default. To follow them:\nget(url, follow=True)",
        ["Pass `follow=True` to follow redirects.", "Are redirects followed by default? No."],
        ["Pass `redirects=5` to follow redirects.", "Are redirects followed by default? Yes."],
    ),
    (
        "Parental leave lasts 16 weeks, and is fully paid for employees.",
        ["New parents get 16 weeks off.", "Employees keep their full pay on parental leave."],
        ["Sick leave lasts 16 weeks.", "Contractors get 16 weeks of fully paid parental leave."],
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm")
    parser.add_argument("--cache", help="A folder for the model's replies.")
    flags = parser.parse_args()
    lm = flags.lm and icl.connect(flags.lm, timeout=1800, cache=flags.cache)
    verifiers: dict[str, Callable[[str, str], bool]] = {
        "entailment model, by passage": is_entailed,
        "entailment model, by sentence": is_entailed_by_a_sentence,
        **({"chat model": supports} if lm else {}),
    }
    true = [(passage, each) for passage, statements, _ in CASES for each in statements]
    false = [(passage, each) for passage, _, statements in CASES for each in statements]
    with icl.using(lm):
        for name, verify in verifiers.items():
            dropped = [pair[1] for pair in true if not verify(*pair)]
            passed = [pair[1] for pair in false if verify(*pair)]
            print(f"{name}: drops {len(dropped)} of {len(true)} true: {dropped}")
            print(f"{name}: passes {len(passed)} of {len(false)} false: {passed}", flush=True)


if __name__ == "__main__":
    main()

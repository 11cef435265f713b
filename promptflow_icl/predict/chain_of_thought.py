"""A rationale before the answer (Wei et al. 2022)."""

from dataclasses import replace

from promptflow_icl.core.strategy import Strategy, editing


def chain_of_thought() -> Strategy:
    """Have the model reason first. The reasoning is in `run.rationale`."""
    return editing("chain_of_thought", lambda draft: replace(draft, reason=True))

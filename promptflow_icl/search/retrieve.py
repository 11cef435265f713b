"""One search with the caller's own words."""

from promptflow_icl.core.call import Call
from promptflow_icl.core.draft import On
from promptflow_icl.core.strategy import SearchStrategy, searching
from promptflow_icl.core.tunable import tunable
from promptflow_icl.search.findings import Findings, identity
from promptflow_icl.types import Passage, Retriever


@tunable(k=(2, 3, 5, 8))
def retrieve(index: Retriever, k: int = 5, *, on: On = None) -> SearchStrategy:
    """Fill the step's context with the k passages that best match its text arguments."""

    def find(call: Call) -> list[Passage]:
        return Findings(index, call.trace, call.text(on), k).ranked()

    return searching("retrieve", find, k=k, on=on, index=identity(index))

"""Public data sets, fetched by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.lm.quiet import import_hub, quietly


@dataclass(frozen=True)
class HubSet:
    """Two files of a data set on the Hugging Face hub, and their `columns` for `load_examples`."""

    repo: str
    train: str
    test: str
    columns: Mapping[str, str] = field(default_factory=dict)


def fetch(repo: str, file: str) -> Path:
    """A file of a data set on the Hugging Face hub. It is downloaded once."""
    with needs_extra("Fetching a data set"):
        hub = import_hub()
    try:
        with quietly():
            return Path(hub.hf_hub_download(repo, file, repo_type="dataset"))
    except Exception as error:  # The hub's errors have no common base.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise DataError(
            f"Could not fetch {hub.hf_hub_url(repo, file, repo_type='dataset')} ({cause}). "
            "Download it, and give the file's path."
        ) from error

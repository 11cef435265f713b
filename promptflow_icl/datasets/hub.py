"""Public data sets, fetched by name."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from promptflow_icl.errors import DataError, needs_extra


@dataclass(frozen=True)
class HubSet:
    """Two files of a data set on the Hugging Face hub, and their `columns` for `load_examples`."""

    repo: str
    train: str
    test: str
    columns: Mapping[str, str] = field(default_factory=dict)


def fetch(repo: str, file: str) -> Path:
    """A file of a data set on the Hugging Face hub. It is downloaded once."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, in a notebook.
    with needs_extra("Fetching a data set"):
        from huggingface_hub import hf_hub_download, hf_hub_url
    try:
        return Path(hf_hub_download(repo, file, repo_type="dataset"))
    except Exception as error:  # The hub's errors have no common base.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise DataError(
            f"Could not fetch {hf_hub_url(repo, file, repo_type='dataset')} ({cause}). "
            "Download it, and give the file's path."
        ) from error

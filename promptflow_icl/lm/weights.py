"""Tells one set of weights on this machine from another, without reading them."""

import os
from pathlib import Path

_MODEL_FILES = (".safetensors", ".gguf", ".bin", ".json", ".jinja")


def fingerprint(path: str | Path) -> tuple[str, float]:
    """For a model's file or folder: a text that changes with it, and when it last changed.

    The text is empty if there is nothing to see at that path.
    """
    try:
        path = Path(path).expanduser()
        files = [path] if path.is_file() else sorted(path.iterdir())
        stats = {file.name: file.stat() for file in files if _counts(file, path)}
    except (OSError, ValueError, RuntimeError):
        return "", 0.0
    # A copy can keep the size and mtime of the file that it replaces, but not its ctime.
    marks = (f"{name}:{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}" for name, s in stats.items())
    return " ".join(marks), max((s.st_ctime for s in stats.values()), default=0.0)


def hub_snapshot(name: str) -> Path | None:
    """The folder in this machine's Hugging Face cache that a model's name now stands for."""
    home = os.environ.get("HF_HOME") or Path(
        os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface"
    )
    cache = Path(os.environ.get("HF_HUB_CACHE") or Path(home, "hub")).expanduser()
    folder = cache / f"models--{name.replace('/', '--')}"
    try:
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    except (OSError, ValueError):
        return None


def _counts(file: Path, given: Path) -> bool:
    return file == given or file.suffix in _MODEL_FILES

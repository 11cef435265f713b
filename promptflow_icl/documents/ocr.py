"""Reading pictures of text with Tesseract, which the `ocr` extra brings."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def languages() -> str:
    """Each language that has a model, as Tesseract lists them: "deu+eng". Empty without OCR."""
    models = _model_folder().glob("*.traineddata") if find_spec("tesserocr") else ()
    return "+".join(sorted({model.stem for model in models} - {"osd", "equ"}))


def _model_folder() -> Path:
    return Path(os.environ.get("TESSDATA_PREFIX") or Path(sys.prefix, "share", "tessdata"))

"""Reading pictures of text with Tesseract, which the `ocr` extra brings."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from typing import Any

from promptflow_icl.documents.layout import Word

ADVICE = 'To read scans, run this in a clone of promptflow_icl: pip install ".[ocr]"'
FAILED = "OCR found no text that it is sure of. Is the model for its language installed?"

_MIN_CONFIDENCE = 70  # Of 100, on average. Below it, a page is noise or in another language.


def languages() -> str:
    """Each language that has a model, as Tesseract lists them: "deu+eng". Empty without OCR."""
    models = _model_folder().glob("*.traineddata") if find_spec("tesserocr") else ()
    return "+".join(sorted({model.stem for model in models} - {"osd", "equ"}))


def recognise(picture: Any, scale: float) -> list[Word]:
    """The words in a PIL image of `scale` pixels to the point. None, unless most are sure."""
    from tesserocr import PSM, RIL, PyTessBaseAPI, iterate_level

    words, confidences = [], []
    with PyTessBaseAPI(str(_model_folder()), languages(), PSM.AUTO) as tesseract:
        tesseract.SetImage(picture)
        tesseract.Recognize()
        for found in iterate_level(tesseract.GetIterator(), RIL.WORD):
            if (
                found
                and not found.Empty(RIL.WORD)
                and (text := found.GetUTF8Text(RIL.WORD).strip())
            ):
                left, _, right, _ = found.BoundingBox(RIL.WORD)
                (_, baseline), _ = found.Baseline(RIL.TEXTLINE)
                size = found.RowAttributes()["row_height"]
                words.append(
                    Word(text, *(pixels / scale for pixels in (left, right, baseline, size)))
                )
                confidences.append(found.Confidence(RIL.WORD))
    return words if words and mean(confidences) >= _MIN_CONFIDENCE else []


def _model_folder() -> Path:
    return Path(os.environ.get("TESSDATA_PREFIX") or Path(sys.prefix, "share", "tessdata"))

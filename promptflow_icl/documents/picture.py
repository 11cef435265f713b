"""Scans that are saved as pictures. A TIFF file may have many pages."""

from io import BytesIO

from PIL import Image, ImageOps, ImageSequence

from promptflow_icl.documents import ocr
from promptflow_icl.documents.layout import lines_of
from promptflow_icl.documents.outline import Outline
from promptflow_icl.documents.pages import Page, sections_of
from promptflow_icl.errors import DataError

_POINTS_ACROSS = 595  # As on A4 paper.


def read(content: bytes) -> Outline:
    pages = []
    try:
        for frame in ImageSequence.Iterator(
            Image.open(BytesIO(content), formats=["PNG", "JPEG", "TIFF"])
        ):
            picture = ImageOps.exif_transpose(frame)
            scale = picture.width / _POINTS_ACROSS
            pages.append(Page(picture.height / scale, [*lines_of(ocr.recognise(picture, scale))]))
    except Image.DecompressionBombError as error:
        raise DataError(f"too large: {error}") from error
    except OSError as error:
        raise DataError("damaged, or not a picture.") from error
    unread = [
        f"page {n}: a picture. {ocr.FAILED}" for n, page in enumerate(pages, 1) if not page.content
    ]
    return Outline(sections_of(pages), unread=unread)

"""How results show on a terminal and in a notebook. rich's tables load only when one is shown."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import rich

if TYPE_CHECKING:
    from rich.table import Table


class Shown:
    """A notebook shows it as rich prints it."""

    def _ipython_display_(self) -> None:
        rich.print(self)


class ShownAsText:
    """A notebook shows it as `str` gives it."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def table(headings: Iterable[object], rows: Iterable[Iterable[object]]) -> "Table":
    """No cell is read as markup. On a narrow terminal cells fold, so that no figure is cut off."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(str(heading)), overflow="fold") for heading in headings)
    made = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for row in rows:
        made.add_row(*(Text(str(cell)) for cell in row))
    return made

import pytest

from promptflow_icl.errors import DataError
from promptflow_icl.tabular.workbooks import read_sheet
from tests.documents.samples import workbook


def rows_of(path, cells):
    path.write_bytes(workbook(lambda sheet: [sheet.cell(*cell) for cell in cells]))
    return list(read_sheet(path))


def test_a_stray_cell_keeps_its_row_number_and_needs_no_grid_up_to_it(tmp_path):
    # The whole grid would take 500 GB.
    cells = [(90, 1, "word"), (90, 2, "count"), (91, 1, "sea"), (91, 2, 3), (1048576, 16384, "x")]
    assert rows_of(tmp_path / "a.xlsx", cells) == [
        ("row 91", {"word": "sea", "count": "3"}),
        ("row 1048576", {"word": "", "count": "", "column 4": "x"}),
    ]


def test_cells_that_are_scattered_over_a_huge_grid_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.xlsx is too large: the limit is 50,000,000 cells"):
        rows_of(tmp_path / "a.xlsx", [(40 * n, 40 * n, "x") for n in range(1, 400)])

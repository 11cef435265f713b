from datetime import date

import pytest

from promptflow_icl.documents.whole_files import read_content
from promptflow_icl.errors import DataError
from tests.documents.samples import archive, workbook

FARES = [["Boat", "Fare"], ["Ada", 4], ["Bo", 7]]
RECORDS = [{"Boat": "Ada", "Fare": "4"}, {"Boat": "Bo", "Fare": "7"}]


def contents(rows, change=lambda sheet: None):
    """A sheet's records, and the text beside them."""

    def fill(sheet):
        for row in rows:
            sheet.append(row)
        change(sheet)

    outline = read_content(workbook(fill), "workbook")
    return [record for _, record in outline.records], [part.text for part in outline.sections]


def test_a_sheet_gives_the_passages_that_its_csv_gives(read):
    rows = [["id", "title", "text", "pier"], ["7", "Ada", "A small boat.", "North"]]
    [from_sheet] = read("a.xlsx", workbook(lambda sheet: [sheet.append(row) for row in rows]))
    [from_csv] = read("a.csv", "\n".join(map(",".join, rows)))
    assert vars(from_sheet.passage) == vars(from_csv.passage) | {"source": "a.xlsx"}


def test_values_read_as_excel_shows_them():
    def format_row(sheet):
        for cell, code in zip(
            sheet[2], ["0.0%", "00000", '#,##0.00 "€"', "yyyy-mm-dd"], strict=True
        ):
            cell.number_format = code

    rows = [["Share", "Zip", "Cost", "Day"], [0.125, 501, 1234.5, date(2024, 3, 1)]]
    [record], _ = contents(rows, format_row)
    assert list(record.values()) == ["12.5%", "00501", "1,234.50 €", "2024-03-01"]


def test_a_merged_cell_is_in_each_of_its_rows():
    rows = [["Pier", "Boat"], ["North", "Ada"], [None, "Bo"]]
    records, _ = contents(rows, lambda sheet: sheet.merge_cells("A2:A3"))
    assert records[1] == {"Pier": "North", "Boat": "Bo"}


def test_titles_and_notes_are_text_and_empty_rows_change_nothing():
    rows = [["Fares in 2026"], [], *FARES[:2], [], FARES[2], [], ["Children ride free."]]
    assert contents(rows) == (RECORDS, ["Fares in 2026\nChildren ride free."])


def test_a_second_table_has_its_own_header():
    records, _ = contents([*FARES, [], ["Pier", "Depth"], ["North", 3], ["East", 5]])
    assert records == [*RECORDS, {"Pier": "North", "Depth": "3"}, {"Pier": "East", "Depth": "5"}]


def test_a_form_s_first_value_names_no_column():
    rows = [["Name", "Ada"], ["Port", "Hull"], ["Seats", 8]]
    assert contents(rows) == ([], ["Name | Ada\nPort | Hull\nSeats | 8"])


def test_each_visible_sheet_is_read_under_its_name():
    def add_sheets(sheet):
        for name, state in ("Winter", "visible"), ("Margins", "hidden"):
            (other := sheet.parent.create_sheet(name)).sheet_state = state
            other.append(FARES[0])
            other.append([name, 1])

    records, _ = contents(FARES, add_sheets)
    assert [(r["sheet"], r["Boat"]) for r in records] == [
        ("Sheet", "Ada"),
        ("Sheet", "Bo"),
        ("Winter", "Winter"),
    ]


@pytest.mark.parametrize("place", ["Z1048576", "XFD1048576"])
def test_a_stray_cell_is_read_without_the_grid_up_to_it(place):
    assert contents(FARES, lambda sheet: sheet.__setitem__(place, "oops")) == (RECORDS, ["oops"])


def test_a_zip_bomb_is_refused():
    with pytest.raises(DataError, match="unpacks to 31 MB"):
        read_content(archive({"xl/sheet1.xml": " " * 31_000_000}), "workbook")

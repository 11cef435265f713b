import pytest

from promptflow_icl.errors import DataError

HEADER = "<tr><th>Pier<th>Boat<th>Seats"


@pytest.mark.parametrize(
    ("table", "last_row"),
    [
        (
            f"{HEADER}<tr><td rowspan=2>North<td>Ada<td>8<tr><td>Bo<td>6",
            "Pier: North | Boat: Bo | Seats: 6",
        ),
        (
            f"{HEADER}<tr><td>North<td rowspan=0>Ada<td>8<tr><td>East<td>6",
            "Pier: East | Boat: Ada | Seats: 6",
        ),
        (
            f"{HEADER}<tr><td>North<td>Ada<td rowspan=9>8<tr><td>East<td>Bo",
            "Pier: East | Boat: Bo | Seats: 8",
        ),
        (f"{HEADER}<tr><td>North<td colspan=2>closed", "Pier: North | Boat, Seats: closed"),
        (f"{HEADER}<tr><td colspan=3>Winter", "Winter"),
        (
            f"<tr><th colspan=3>Fleet{HEADER}<tr><th>East<td>Bo<td>6",
            "Pier: East | Boat: Bo | Seats: 6",
        ),
        ("<tr><td><th>May<tr><th>Ada<td>8", "Ada | May: 8"),
        ("<tr><td rowspan=2>North<td>Ada<tr><td>Bo", "North | Bo"),
        ("<tr><th>Name<td>Ada<tr><th>Seats<td>8", "Seats | 8"),
        (
            "<tr><th rowspan=2>Boat<th colspan=2>Fare<tr><th>Day<th>Night<tr><td>Ada<td>4<td>7",
            "Boat: Ada | Fare Day: 4 | Fare Night: 7",
        ),
    ],
)
def test_a_row_has_every_value_that_covers_it_under_its_own_column(text, table, last_row):
    assert text("webpage", f"<table>{table}</table>".encode()).splitlines()[-1] == last_row


def test_a_table_that_merging_would_blow_up_is_refused(text):
    table = "<table><tr>" + "<td rowspan=0>x" * 900 + "<tr><td>y" * 9000
    with pytest.raises(DataError, match="merged over too many"):
        text("webpage", table.encode())

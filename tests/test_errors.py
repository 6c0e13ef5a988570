import pytest

from recbole_fair.errors import option


@pytest.mark.parametrize(
    ("name", "value", "table", "flag", "argument"),
    [
        ("held_out", None, "", "--held-out", "held_out=..."),
        ("keep_seen", True, "", "--keep-seen", "keep_seen=True"),
        ("k", 1, "", "--k 1", "k=1"),
        ("split", {"tags": "|"}, "", "--split 'tags=|'", "split={'tags': '|'}"),
        ("columns", {"request_id": "N"}, "", "--request-column N", "columns={'request_id': 'N'}"),
        ("columns", {"rank": "N"}, "lists", "--lists-columns rank=N", "columns={'lists': {'rank': 'N'}}"),
        ("names", ["A", "B"], "held_out", "--held-out-names A,B", "names={'held_out': ['A', 'B']}"),
    ],
)
def test_an_option_is_named_as_a_flag_and_as_an_argument(name, value, table, flag, argument):
    assert option(name, value, table=table) == f"{flag} (in Python, {argument})"

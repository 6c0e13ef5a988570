from pathlib import Path

import pytest

from recbole_fair.cli.convert import main
from recbole_fair.core.notes import Notes
from recbole_fair.errors import InputError
from recbole_fair.plugin.config import build_config
from recbole_fair.plugin.data.dataset import load_dataset, read_labels

TENREC = "user_id,item_id,click,read,item_score3\n" + "".join(
    f"{user},{item},{int(item != 3)},True,{item + 5}\n" for user in range(10) for item in (2, 3, 1)
)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def convert(flags, text, **others):
        for name, content in {"in": text, **others}.items():
            Path(f"{name}.csv").write_text(content)
        main(["in.csv", "--dataset=made", *flags.split()])
        return [line.split("\t") for line in Path("dataset/made/made.inter").read_text().splitlines()]

    return convert


def labels(field):
    config = build_config("SASRec", "made", {"data_path": "dataset"})
    dataset = load_dataset(config)
    return dict(
        zip(
            dataset.field2id_token["item_id"][1:],
            read_labels(config, dataset, "item", field, Notes()),
            strict=True,
        )
    )


def test_tenrec_keeps_the_row_order_and_whole_histories_of_the_sampled_users(convert):
    flags = "--item-fields=item_score3:float --where=click=1 --sample-users=4 --overwrite"
    header, *rows = convert(flags, TENREC)
    assert header == ["user_id:token", "item_id:token", "timestamp:float"]
    assert [row[1:] for row in rows] == [["21"[n % 2], str(n)] for n in range(8)]
    assert len({row[0] for row in rows}) == 4
    assert labels("item_score3") == {"2": ("7",), "1": ("6",)}
    assert convert(flags, TENREC)[1:] == rows != convert(f"{flags} --seed=1", TENREC)[1:]


def test_movielens_splits_genres_and_keeps_titles(convert):
    ratings = "userId,movieId,rating,timestamp\n1,1,4.5,964982703\n1,2,3.0,964982704\n"
    movies = (
        'movieId,title,genres\n1,"""Up"", Again",Drama|Film Noir\n2,B,(no genres listed)\n3,Unrated,War\n'
    )
    rows = convert(
        "--item-column=movieId --items=movies.csv --item-fields=title,genres:token_seq",
        ratings,
        movies=movies,
    )
    assert rows[1] == ["1", "1", "4.5", "964982703"]
    assert labels("genres") == {"1": ("Drama", "Film_Noir"), "2": ("(no_genres_listed)",)}
    assert labels("title")["1"] == ('"Up", Again',)
    assert "Unrated" not in Path("dataset/made/made.item").read_text()


def test_amazon_ratings_have_no_header_and_ids_with_leading_zeros(convert):
    rows = convert(
        "--names=user_id,item_id,rating,timestamp", "A1,0205616461,5.0,1369699200\nA2,B00X,3.0,1355443201\n"
    )
    assert rows[1:] == [["A1", "0205616461", "5", "1369699200"], ["A2", "B00X", "3", "1355443201"]]


@pytest.mark.parametrize("when", ["1970-01-02", "1970-01-02 00:00:00", "1970-01-02T01:00:00+01:00"])
def test_iso_dates_become_seconds(convert, when):
    assert convert("--time-column=when", f"user_id,item_id,when\nu,a,{when}\n")[1] == ["u", "a", "86400"]


def test_an_items_rows_must_agree_unless_the_first_is_asked_for(convert):
    text = TENREC + "9,2,1,True,0\n"
    with pytest.raises(InputError, match=r"line 32: item_id '2' is already on line 2.*--first-value"):
        convert("--item-fields=item_score3", text)
    assert not Path("dataset").exists()
    convert("--item-fields=item_score3 --first-value", text)
    assert labels("item_score3")["2"] == ("7",)
    with pytest.raises(InputError, match="--overwrite"):
        convert("", text)


@pytest.mark.parametrize("name", ["datetime", "Time", "timestamp:float", "date"])
def test_a_time_column_is_found_under_its_usual_names(convert, name):
    text = f"user_id,item_id,{name}\nu,new,1970-01-03\nu,old,1970-01-02\n"
    assert [row[2] for row in convert("", text)[1:]] == ["172800", "86400"]
    assert [row[2] for row in convert("--row-order --overwrite", text)[1:]] == ["0", "1"]


@pytest.mark.parametrize(("flag", "time"), [("--time-column=created_at", "5"), ("--row-order", "0")])
def test_a_column_that_may_be_the_time_is_used_as_told(convert, flag, time):
    assert convert(flag, "user_id,item_id,created_at\nu,a,5\n")[1] == ["u", "a", time]


@pytest.mark.parametrize("name", ["release_date", "birthDate", "watch_time"])
def test_durations_and_the_dates_of_users_and_items_are_not_taken_for_the_time(convert, name):
    assert convert("", f"user_id,item_id,{name}\nu,a,5\n")[1] == ["u", "a", "0"]


def test_each_file_has_its_own_names_and_the_bar_in_a_list_is_no_separator(convert):
    flags = "--names=user_id,film,rating --item-column=film --items=m.csv --items-names=item_id,title,genres"
    rows = convert(f"{flags} --item-fields=genres:token_seq", "1::20::4\n", m="20::Up::A|B|C\n21::On::A\n")
    assert rows[1] == ["1", "20", "4", "0"]
    assert labels("genres") == {"20": ("A", "B", "C")}


def test_rows_of_lists_and_labels_in_lists(convert):
    rows = convert(
        "--items=m.csv --item-fields=tags", 'user,items\nu,"[2, 1]"\n', m="item,tags\n1,['a b' 'c']\n2,[]"
    )
    assert rows[1:] == [["u", "2", "0"], ["u", "1", "1"]]
    assert labels("tags") == {"1": ("a_b", "c"), "2": ()}


@pytest.mark.parametrize(
    ("flags", "text", "message"),
    [
        ("", "user_id,item_id,timestamp\nu,a,01/02/2024\n", "line 2: 'timestamp' holds '01/02/2024'"),
        ("", "user_id,item_id,timestamp\nu,a,1\nu,b,2024-01-02\n", "line 3"),
        ("", "A1,B00X,3.0\n", "no column 'user_id'.*--interactions-names"),
        ("--where=read=1", TENREC, "leaves no row.*holds True"),
        ("--item-fields=read:list", TENREC, "unknown type 'list'"),
        ("--dataset=other", TENREC, "--dataset is given twice"),
        ("--where=click=1 --where=click=0", TENREC, "gives 'click' twice"),
        ("--user-column=usr", TENREC, "no column 'usr'"),
        ("", "user_id,item_id,created_at\nu,a,5\n", "--time-column created_at.*--row-order"),
        ("", "user_id,item_id,unixReviewTime\nu,a,5\n", "--time-column unixReviewTime"),
        ("", "user_id,item_id,date_added\nu,a,5\n", "--time-column date_added"),
        ("--time-column=when", TENREC, "no column 'when'"),
    ],
)
def test_mistakes(convert, flags, text, message):
    with pytest.raises(InputError, match=message):
        convert(flags, text)


def test_a_user_followed_by_their_items_keeps_their_order(convert, capsys):
    rows = convert("--names=user_id,item_id --list-separator=,", "7,1,3,4\n8\n9,4\n")
    assert rows[1:] == [["7", "1", "0"], ["7", "3", "1"], ["7", "4", "2"], ["9", "4", "3"]]
    assert "'user_id' as user, 'item_id' as item. Left unread: nothing." in capsys.readouterr().out


def test_a_separator_for_a_field_leaves_the_ids_whole(convert):
    text = "user_id;item_id;tags;rating\n7;Toy Story;a b;4,5\n"
    rows = convert("--item-fields=tags:token_seq --list-separator=o --decimal-comma", text)
    assert rows[1:] == [["7", "Toy Story", "4.5", "0"]]

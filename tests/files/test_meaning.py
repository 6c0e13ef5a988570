"""What the columns of other systems' tables mean: the right figure, or a refusal that names the option."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main

ITEMS = pd.DataFrame({"item_id": list("abcd"), "group": list("AABB")})
LISTS = pd.DataFrame({"user_id": list("uuuvvv"), "item_id": list("abcbda"), "rank": [1, 2, 3] * 2})
SECOND = 1 / np.log2(3)


def metric(results, name):
    return results.rows[0].metrics[f"{name}@{results.k}"]


def share_of_a(results):
    return results.rows[0].exposure[0].exposure


def top_items(scores, **options):
    return rf.compare(scores, ITEMS, k=1, **options).lists()["item_id"].tolist()


def test_each_table_gets_one_line_on_its_columns():
    results = rf.audit(
        LISTS.assign(surface="home"),
        ITEMS.assign(title="x"),
        history=LISTS[["user_id", "item_id"]],
        held_out=LISTS.assign(clicked=[1, 0, 0, 0, 1, 0]),
        users=pd.DataFrame({"user_id": ["u", "v"], "sex": ["F", "M"], "age": 30}),
        fair={"user_groups": {"field": "sex"}},
    )
    assert [note for note in results.notes if note.startswith("Read ")] == [
        "Read lists: 'user_id' as user, 'item_id' as item, 'rank' as rank. Left unread: 'surface'.",
        "Read items: 'item_id' as item, 'group' as label. Left unread: 'title'.",
        "Read users: 'user_id' as user, 'sex' as label. Left unread: 'age'.",
        "Read history: 'user_id' as user, 'item_id' as item. Left unread: nothing.",
        "Read held_out: 'user_id' as user, 'item_id' as item, 'clicked' as label. Left unread: 'rank'.",
    ]


@pytest.mark.parametrize("command", ["audit --lists", "compare --scores", "rerank --method=none --scores"])
def test_the_commands_print_the_lines_and_take_the_options(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LISTS.rename(columns={"rank": "gap"}).assign(day=1).to_csv("main.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    output = "out.csv" if "rerank" in command else "out"
    flags = f"main.csv --items items.csv --score-column gap --best-score lowest --k 1 --output {output}"
    assert main(f"{command} {flags}".split()) == 0
    assert "Left unread: 'day'." in " ".join(capsys.readouterr().out.split())
    if output == "out":
        assert "Left unread" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    lists = rf.Results.load(output).lists() if output == "out" else pd.read_csv(output)
    assert lists["item_id"].tolist() == ["a", "b"]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1), [0, 3, 1, 4, 2, 5]])
def test_scores_that_rise_with_the_rank(order):
    distances = LISTS.assign(score=[0.1, 0.5, 0.9] * 2).iloc[order]
    with pytest.raises(rf.InputError, match=r"'score' rises with 'rank'.*--rank-column rank.*--best-score"):
        top_items(distances)
    assert top_items(distances, columns={"rank": "rank"}) == ["a", "b"]
    assert top_items(distances, best_score="lowest") == ["a", "b"]
    assert top_items(distances, best_score="highest") == ["c", "a"]
    assert any("scores rise with the rank" in note for note in rf.audit(distances, ITEMS).notes)


@pytest.mark.parametrize("run", [rf.audit, rf.compare])
@pytest.mark.parametrize("name", ["rnk", "recRank"])
def test_scores_that_rise_with_a_rank_of_another_name(name, run):
    table = LISTS.rename(columns={"rank": name})
    distances = table.assign(score=[0.1, 0.5, 0.9] * 2)
    with pytest.raises(rf.InputError, match=f"'score' rises with '{name}'.*--rank-column {name}"):
        run(distances, ITEMS)
    for results in (
        run(distances, ITEMS, k=1, best_score="lowest"),
        run(table.assign(score=[0.9, 0.5, 0.1] * 2), ITEMS, k=1),
    ):
        assert results.lists()["item_id"].tolist() == ["a", "b"]


def test_distances_without_ranks():
    nested = pd.DataFrame({"user_id": ["u", "v"], "items": [list("abc"), list("bda")]})
    with pytest.raises(rf.InputError, match="rises along each row's list"):
        top_items(nested.assign(scores=[[0.1, 0.5, 0.9]] * 2))
    rising = pd.DataFrame({"user_id": np.tile(range(30), 3), "item_id": np.repeat(list("abc"), 30)})
    rising["score"] = np.repeat([0.1, 0.5, 0.9], 30)
    for run in (rf.compare, rf.audit):
        with pytest.raises(rf.InputError, match=r"rises from row to row.*--best-score"):
            run(rising, ITEMS)
        typed_by_hand = rising[rising.user_id < 2]
        assert run(typed_by_hand, ITEMS, k=1).lists()["item_id"].tolist() == ["c", "c"]
    named = LISTS.drop(columns="rank").assign(distance=[0.1, 0.9, 0.5] * 2)
    for run in (rf.compare, rf.audit):
        with pytest.raises(rf.InputError, match="named like a distance"):
            run(named, ITEMS, columns={"score": "distance"})
        results = run(named, ITEMS, columns={"score": "distance"}, best_score="lowest", k=1)
        assert results.lists()["item_id"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("run", "evidence"),
    [(rf.compare, "held_out"), (rf.compare, "validation"), (rf.audit, "held_out"), (rf.audit, "click")],
)
def test_distances_in_no_order_are_known_by_their_hits(run, evidence):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user_id": np.repeat(range(150), 4), "item_id": list("abcd") * 150})
    distances = rng.random(len(table))
    is_hit = rng.random(len(table)) < (1 - distances) ** 3

    def first_items(scores, **options):
        if evidence == "click":
            results = run(table.assign(score=scores, click=is_hit), ITEMS, k=1, **options)
        else:
            results = run(table.assign(score=scores), ITEMS, k=1, **{evidence: table[is_hit]}, **options)
        return results.lists()["item_id"].tolist()

    with pytest.raises(rf.InputError, match=r"mostly have a lower 'score'.*--best-score"):
        first_items(distances)
    assert first_items(distances, best_score="lowest") == first_items(-distances)
    assert first_items(rng.random(len(table))) != first_items(np.ones(len(table)))


@pytest.mark.parametrize(
    "scores",
    [
        LISTS.assign(pred=[0.9, 0.5, 0.1] * 2),
        LISTS.assign(pred=[90, 50, 10] * 2, score=1.0),
        pd.DataFrame({"user_id": ["u", "v"], "items": [list("ca"), list("bd")], "pred": [[1, 2], [2, 1]]}),
    ],
    ids=["beside ranks", "beside a constant score", "beside a list"],
)
def test_an_unread_column_that_is_the_score(scores):
    with pytest.raises(rf.InputError, match=r"'pred' looks like the score.*--score-column pred"):
        top_items(scores)
    assert top_items(scores, columns={"score": "pred"}) == ["a", "b"]
    assert len(top_items(scores, columns={"score": "none"})) == 2


def test_ordinary_columns_beside_ranks_are_left_alone():
    extras = {"n": range(6), "price": [3.5, 9.0, 1.5] * 2, "timestamp": np.arange(6) + 0.5, "title": "x, y"}
    assert top_items(LISTS.assign(**extras)) == ["a", "b"]
    assert top_items(LISTS.assign(score=[3, 2, 1] * 2, logit=[2.5, 1.5, 0.5] * 2)) == ["a", "b"]


def test_candidates_of_several_requests_are_not_pooled_unasked():
    scores = LISTS.assign(request_id=[1, 1, 2, 3, 3, 3])
    with pytest.raises(rf.InputError, match="several values of 'request_id'"):
        top_items(scores)
    assert top_items(scores, columns={"request_id": "none"}) == ["a", "b"]


@pytest.mark.parametrize(
    "values",
    [
        [0, 0, 1, 0, 1, 0],
        [False, False, True, False, True, False],
        [-1, -1, 1, -1, 1, -1],
        [0, 0, 73.2, 0, 11.9, 0],
        [None, None, 1, None, 1, None],
        ["", "", "yes", "", "yes", ""],
        list("NNYNYN"),
        ["impression", "not_clicked", "click", "skip", "Like", "dislike"],
    ],
)
def test_a_label_under_another_name(values):
    for name in "target", "score", "rating", "went_well":
        held_out = LISTS.assign(**{name: values})
        with pytest.raises(rf.InputError, match=f"--label-column {name}.*--label-column none"):
            rf.audit(LISTS, ITEMS, held_out=held_out)
    results = rf.audit(LISTS, ITEMS, held_out=held_out, columns={"label": name})
    assert metric(results, "ndcg") == pytest.approx((0.5 + SECOND) / 2)
    assert metric(rf.audit(LISTS, ITEMS, held_out=held_out, columns={"label": "none"}), "ndcg") == 1


def test_counts_with_a_minority_of_zeros_may_be_labels():
    with pytest.raises(rf.InputError, match="--label-column plays"):
        rf.audit(LISTS, ITEMS, held_out=LISTS.assign(plays=[0, 14, 3, 0, 27, 1]))


@pytest.mark.parametrize(
    "name", ["verified_purchase", "helpful_vote", "dayOfWeek", "is_mobile", "fold", "viaApp"]
)
def test_the_circumstances_of_an_interaction_are_no_labels(name):
    results = rf.audit(LISTS, ITEMS, held_out=LISTS.assign(**{name: [0, 0, 1, 0, 1, 0]}))
    assert metric(results, "ndcg") == 1


@pytest.mark.parametrize("owner", ["user_id", "item_id"])
def test_what_is_the_same_for_each_user_or_item_is_no_label(owner):
    lists = pd.DataFrame({"user_id": np.repeat(range(6), 4), "item_id": list("abcd") * 6})
    lists["rank"], flag = [1, 2, 3, 4] * 6, pd.factorize(lists[owner])[0] % 2
    assert metric(rf.audit(lists, ITEMS, held_out=lists.assign(tier_b=flag)), "ndcg") == 1
    for name, values in ("converted", flag), ("tier_b", np.arange(24) % 5 < 2):
        with pytest.raises(rf.InputError, match=f"--label-column {name}"):
            rf.audit(lists, ITEMS, held_out=lists.assign(**{name: values}))


def test_kinds_of_events_are_not_all_hits_unasked():
    events = ["view", "view", "cart", "view", "buy", "view"]
    with pytest.raises(rf.InputError, match=r"'eventType' holds words such as 'buy'.*--label-column none"):
        rf.audit(LISTS, ITEMS, held_out=LISTS.assign(eventType=events))
    harmless = LISTS.assign(event="buy", gender=list("FFFMMM"), country=["NO", "SE"] * 3, stars=[5, None] * 3)
    assert metric(rf.audit(LISTS, ITEMS, held_out=harmless), "ndcg") == 1


def test_an_empty_label_beside_zeros_is_refused():
    with pytest.raises(rf.InputError, match="row 2: 'label' is empty"):
        rf.audit(LISTS, ITEMS, held_out=LISTS.assign(label=[1, None, 0] * 2))


def test_zeros_are_found_after_many_hits(tmp_path):
    (tmp_path / "test.csv").write_text("user_id,item_id,y\n" + "u,a,1\n" * 1_000_000 + "v,b,0\n")
    with pytest.raises(rf.InputError, match="--label-column y"):
        rf.audit(LISTS, ITEMS, held_out=tmp_path / "test.csv")


def test_ratings_times_and_row_numbers_are_no_labels(tmp_path):
    held_out = pd.DataFrame({"user_id": list("uvv"), "item_id": list("adc"), "rating": [5, 0.5, 3]})
    held_out.assign(timestamp=[0, 1, 2], session_id=[0, 1, 1], review="ok").to_csv(tmp_path / "test.csv")
    assert metric(rf.audit(LISTS, ITEMS, held_out=tmp_path / "test.csv"), "hit") == 1


@pytest.mark.parametrize("mark", [",", "|", ";", "/", " & ", " and ", " + ", " feat. ", "，", "；", "\n"])
def test_co_authors_in_one_cell(mark):
    authors = ["Ann Ash", f"Ann Ash{mark}Bo Birch", f"Cy Cole{mark}Ann Ash", "Di Dunn"]
    lists = pd.DataFrame({"user_id": range(4), "item_id": list("abcd"), "rank": 1})
    items, fair = ITEMS.assign(authors=authors), {"rules": [{"field": "authors", "max": 0.3}]}
    with pytest.raises(rf.InputError, match=r"'Ann Ash' is one.*--split"):
        rf.audit(lists, items, fair=fair)
    for separator, value in [(mark, 0.75), ("none", 0.25)]:
        (rule,) = rf.audit(lists, items, fair=fair, split={"authors": separator}).rows[0].rules
        assert rule.value == pytest.approx(value)


@pytest.mark.parametrize(
    "names",
    [
        ["Acme", "Acme, Inc.", "Bolt, Inc.", "Bolt"],
        ["Matrix, The (1999)", "Mummy, The (1999)", "Matrix", "Paris, Texas"],
        ["Smith, Ann", "Smith, Bo", "Cole, Ann", "AC/DC"],
        ["N/A", "A", "1,5", "2,5"],
        ["Home & Garden", "Home & Kitchen", "Health and Body", "Bath and Body"],
        ["Salt &amp; Sea", "Salt &amp; Stone", "Sea Salt", "Stone"],
    ],
)
def test_commas_within_one_name_are_left_alone(names):
    assert len(rf.audit(LISTS, ITEMS.assign(group=names)).rows[0].exposure) == 4


@pytest.mark.parametrize(
    ("field", "names", "rule"),
    [
        ("act", ["Drake", "Drake & Rihanna", "Future & Drake", "Adele"], "act<=30%"),
        ("artist", ["Drake & SZA", "Drake & Rihanna", "Future & Drake", "Adele"], "artist<=30%"),
        ("act", ["Drake", "Drake & Rihanna", "Future & Drake", "Adele"], "act=Drake<=30%"),
    ],
)
def test_artists_with_one_name_in_one_cell(field, names, rule):
    lists = pd.DataFrame({"user_id": range(4), "item_id": list("abcd"), "rank": 1})
    items, fair = ITEMS.assign(**{field: names}), {"rules": [rule]}
    with pytest.raises(rf.InputError, match=f"'Drake' is one.*--split '{field}= & '"):
        rf.audit(lists, items, fair=fair)
    (verdict,) = rf.audit(lists, items, fair=fair, split={field: " & "}).rows[0].rules
    assert verdict.value == pytest.approx(0.75)


def test_a_second_separator_is_pointed_out():
    items = ITEMS.assign(artist=["Drake", "Drake, SZA & Adele", "Adele", "Sia"])
    results = rf.audit(LISTS, items, group_column="artist", split={"artist": " & "})
    assert any("'Drake, SZA' is one value" in note for note in results.notes)


@pytest.mark.parametrize("twin", ["zoë", "Zoë.", "Zoe\u0308", "Ｚoë"])
def test_labels_that_look_alike_are_pointed_out(twin):
    results = rf.audit(LISTS, ITEMS.assign(group=["Zoë", twin, "Zoe", "Bo"]))
    assert any(
        "of their own: 1, such as" in note and (twin in note or ascii(twin) in note) for note in results.notes
    )


def test_one_duet_among_many_artists():
    artists = ["Drake", "Drake & Rihanna", *(f"Solo {n} & Band {n}" for n in range(300))]
    items = pd.DataFrame({"item_id": [*"abcd", *range(298)], "group": "A", "artist": artists})
    with pytest.raises(rf.InputError, match="'Drake' is one"):
        rf.audit(LISTS, items, fair={"rules": ["artist<=30%"]})


@pytest.mark.parametrize(
    ("field", "alike", "others"),
    [
        ("category", ["Kitchen", "Home & Kitchen"], "Shelf {}"),
        ("author", ["Evans, Mary Ann", "Shaffer, Mary Ann"], "Last{0}, First{0}"),
        ("artist_genre", ["Bass", "Drum & Bass"], "Rhythm{0} & Blues{0}"),
        ("producer", ["Clear", "Clean & Clear"], "Father{0} & Sons{0}"),
    ],
)
def test_names_that_hold_another_by_chance_are_one_group_each(field, alike, others):
    names = [*alike, *map(others.format, range(30))]
    items = pd.DataFrame({"item_id": [*"abcd", *range(28)], "group": list("AB") * 16, field: names})
    (verdict,) = rf.audit(LISTS, items, fair={"rules": [f"{field}<=50%"]}).rows[0].rules
    assert verdict.value == pytest.approx((1 + SECOND) / 2 / (1.5 + SECOND))


def test_genres_that_never_stand_alone():
    with pytest.raises(rf.InputError, match="--split group=,"):
        rf.audit(LISTS, ITEMS.assign(group=["Drama,War", "Drama,Crime", "Comedy,War", "Crime,War"]))


def test_genres_with_spaces_between_them():
    with pytest.raises(rf.InputError, match="--split 'group= '"):
        rf.audit(LISTS, ITEMS.assign(group=["Drama", "War", "Drama War", "Film Noir"]))


def test_a_log_of_single_impressions_weighs_its_ranks():
    log = pd.DataFrame({"request_id": range(4), "user_id": "u", "item_id": list("acac"), "rank": [1, 3] * 2})
    fair = {"weighting": [1, 0.5, 0.25]}
    assert share_of_a(rf.audit(log, ITEMS, fair=fair)) == pytest.approx(0.8)
    assert share_of_a(rf.audit(log, ITEMS, fair=fair, exposure_per="list")) == pytest.approx(0.5)

    mostly = log.assign(request_id=[0, 0, 1, 2])
    with pytest.raises(rf.InputError, match="--exposure-per row"):
        rf.audit(mostly, ITEMS, fair=fair)
    assert share_of_a(rf.audit(mostly, ITEMS, fair=fair, exposure_per="row")) == pytest.approx(0.8)
    assert share_of_a(rf.audit(mostly, ITEMS, fair=fair, exposure_per="list")) == pytest.approx(0.6)


@pytest.mark.parametrize("name", ["timestamp", "servedAt", "session", "created"])
def test_visits_are_not_fused(name):
    log = pd.DataFrame({"user_id": list("uuuuvv"), "item_id": list("abcdab"), "score": [2, 1] * 3})
    log[name] = [7, 7, 8, 8, 7, 7]
    with pytest.raises(rf.InputError, match=f"2 values of '{name}'.*--request-column {name}"):
        rf.audit(log, ITEMS)
    assert share_of_a(rf.audit(log, ITEMS, columns={"request_id": name})) == pytest.approx(2 / 3)
    assert rf.audit(log, ITEMS, columns={"request_id": "none"}).k == 4
    assert rf.audit(log.assign(**{name: [7, 7, 7, 7, 8, 8]}), ITEMS).k == 4


@pytest.mark.parametrize(
    "written", [lambda ms: ms, lambda ms: pd.to_datetime(ms, unit="ms"), lambda ms: ms / 1e3]
)
def test_visits_whose_rows_differ_by_milliseconds(written):
    log = pd.DataFrame({"user_id": list("uuuuvv"), "item_id": list("abcdab"), "score": [2, 1] * 3})

    def at(*milliseconds):
        return log.assign(timestamp=written(1_700_000_000_000 + np.array(milliseconds)))

    visits, by_time = at(0, 3, 60_000, 60_002, 5, 6), {"request_id": "timestamp"}
    with pytest.raises(rf.InputError, match=r"user 'u' come from several visits.*--request-column none"):
        rf.audit(visits, ITEMS)
    for table in visits, visits.assign(rank=[1, 2] * 3):
        with pytest.raises(rf.InputError, match=r"cut lists into pieces.*--exposure-per row"):
            rf.audit(table, ITEMS, columns=by_time)
    assert rf.audit(at(0, 1, 2, 3, 4, 5), ITEMS).k == 4  # the times of writing
    assert rf.audit(at(0, 10**6, 10**7, 10**8, 0, 10**6), ITEMS).k == 4  # those of ratings
    carousels = at(0, 0, 40, 40, 0, 0).assign(rank=[1, 2] * 3)
    assert share_of_a(rf.audit(carousels, ITEMS, columns=by_time)) == pytest.approx(2 / 3)


@pytest.mark.parametrize("stream", [False, True])
def test_a_repeated_rank_suggests_the_column_that_parts_the_lists(stream):
    log = pd.concat([LISTS.assign(timestamp="2024-01-01"), LISTS.assign(timestamp="2024-01-02")])
    with pytest.raises(rf.InputError, match="--request-column timestamp"):
        rf.audit(log, ITEMS, by="day", stream=stream)
    with pytest.raises(rf.InputError, match="--request-column session"):
        rf.audit(log.assign(session=np.arange(12) // 3), ITEMS, stream=stream)
    assert len(rf.audit(log, ITEMS, by="day", columns={"request_id": "timestamp"}).log.slices) == 2


def test_any_id_that_users_do_not_share_may_name_visits():
    log = pd.DataFrame({"user_id": list("uuuuvv"), "item_id": list("abcdab"), "score": [2, 1] * 3})
    with pytest.raises(rf.InputError, match="--request-column rec_id"):
        rf.audit(log.assign(rec_id=[1, 1, 2, 2, 3, 3]), ITEMS)
    assert rf.audit(log.assign(shop_id=[1, 1, 2, 2, 1, 1]), ITEMS).k == 4


def test_visits_that_only_their_repeated_items_show():
    log = pd.DataFrame({"user_id": "u", "item_id": list("abab"), "score": [2, 1] * 2})
    with pytest.raises(rf.InputError, match=r"already has item 'a'.*--request-column"):
        rf.audit(log, ITEMS)


@pytest.mark.parametrize("ranks", [[0, 1, 2, 1, 2, 3, 0, 1, 2], range(9)], ids=["0 and 1", "counting on"])
def test_lists_that_count_from_different_bases(ranks):
    lists = pd.concat([LISTS, LISTS[:3].assign(user_id="w")])
    with pytest.raises(rf.InputError, match="--first-rank each"):
        rf.audit(lists.assign(rank=ranks), ITEMS)
    mended = rf.audit(lists.assign(rank=ranks), ITEMS, first_rank="each")
    assert share_of_a(mended) == pytest.approx(share_of_a(rf.audit(lists, ITEMS)))
    as_given = rf.audit(lists.assign(rank=ranks), ITEMS, first_rank=0)
    assert as_given.lists()["rank"].tolist() == [rank + 1 for rank in ranks]


def test_a_missing_top_item_stays_a_gap():
    assert rf.audit(LISTS.assign(rank=LISTS["rank"] - 1)[1:], ITEMS).lists()["rank"].tolist() == [
        2,
        3,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("run", [rf.audit, rf.compare])
def test_trec_files_as_trec_eval_reads_them(run, tmp_path):
    """q1 is ranked d, c, a, b: by score, and then from the last id. q2 has no relevant document, q3 no
    judgement, and q4 no answer."""
    lines = ["q1 Q0 b 0 0.1", "q1 Q0 a 1 0.5", "q1 Q0 c 2 0.5", "q1 Q0 d 2 0.9", "q2 Q0 a 1 1", "q3 Q0 a 1 1"]
    (tmp_path / "run.txt").write_text("".join(f"{line} mine\n" for line in lines))
    (tmp_path / "qrels.txt").write_text("q1 0 a 3\nq1 0 c 1\nq1 0 d -2\nq1 0 x 2\nq2 0 a 0\nq4 0 a 1\n")

    def ndcg(**options):
        results = run(tmp_path / "run.txt", ITEMS, held_out=tmp_path / "qrels.txt", k=3, **options)
        return metric(results, "ndcg")

    graded = (SECOND + 3 / 2) / (3 + 2 * SECOND + 1 / 2)
    assert ndcg() == pytest.approx(graded / 3)
    assert ndcg(only_listed_users=True) == pytest.approx(graded / 2)
    assert ndcg(binary_labels=True) == pytest.approx((SECOND + 1 / 2) / (1 + SECOND + 1 / 2) / 3)


@pytest.mark.parametrize("run", [rf.audit, rf.compare])
def test_users_who_got_no_list_count_in_their_group(run):
    users = pd.DataFrame({"user_id": list("uvwxy"), "sex": list("MFFFF")})
    tables = {
        "held_out": users.assign(item_id="b"),
        "users": users,
        "history": users[1:3].assign(item_id="c"),
    }
    for options, hits in [({}, [0.25, 1]), ({"only_listed_users": True}, [1, 1])]:
        results = run(LISTS, ITEMS, **tables, fair={"user_groups": {"field": "sex"}}, k=3, **options)
        assert [group.metrics["hit@3"] for group in results.rows[0].user_means] == hits
        assert share_of_a(results) == share_of_a(run(LISTS, ITEMS, k=3))


def test_users_who_got_no_list_change_no_other_list():
    rng = np.random.default_rng(0)
    pairs = pd.MultiIndex.from_product([range(60), range(30)], names=["user_id", "item_id"]).to_frame(
        index=False
    )
    part = rng.choice(["history", "validation", "held_out", ""], len(pairs), p=[0.15, 0.1, 0.1, 0.65])
    tables = {name: pairs[part == name] for name in ("history", "validation", "held_out")}
    items = pd.DataFrame({"item_id": range(30), "group": np.arange(30) % 3 == 0})
    scores = pairs.assign(score=rng.random(len(pairs)))
    fair = {"rerank": ["optimal", "pct", "tfrom"], "rescore": ["lift"], "user_groups": {"activity": 3}}
    fair |= {"target": "equal", "cost_curve": []}
    strangers = pd.DataFrame({"user_id": range(100, 140), "item_id": 1})
    without = rf.compare(scores, items, **tables, fair=fair)
    tables["held_out"] = pd.concat([strangers, tables["held_out"]])
    with_them = rf.compare(scores, items, **tables, fair=fair)
    for one, other in zip(without.rows, with_them.rows, strict=True):
        pd.testing.assert_frame_equal(without.lists(one), with_them.lists(other))
        assert other.metrics["ndcg@10"] < 0.61 * one.metrics["ndcg@10"]


LOG = pd.DataFrame({"user_id": np.repeat(range(12), 2), "item_id": list("ac") * 12, "rank": [1, 2] * 12})
LOG = LOG.assign(request_id=LOG["user_id"], click=(LOG["user_id"] < 3) & (LOG["rank"] == 1))


@pytest.mark.parametrize(
    "clicks",
    [LOG, LOG.drop(columns="request_id"), LOG[LOG["click"]], LOG[LOG["click"]][["user_id", "item_id"]]],
    ids=["the log", "without requests", "its clicks", "clicks without requests"],
)
def test_lists_without_a_click_count(clicks):
    assert metric(rf.audit(LOG, ITEMS, held_out=clicks), "hit") == 0.25
    assert metric(rf.audit(LOG, ITEMS, held_out=clicks, lists_without_clicks="skip"), "hit") == 1


def test_users_outside_a_test_set_are_not_judged_unless_asked():
    held_out = pd.DataFrame({"user_id": range(4), "item_id": list("aaab")})
    assert metric(rf.audit(LOG, ITEMS, held_out=held_out), "hit") == 0.75
    assert metric(rf.audit(LOG, ITEMS, held_out=held_out, lists_without_clicks="count"), "hit") == 0.25


def test_several_items_in_one_cell_are_not_taken_for_an_unknown_item():
    with pytest.raises(rf.InputError, match=r"'a b' is no item.*--list-separator ' '"):
        rf.audit(LISTS, ITEMS, held_out=pd.DataFrame({"user_id": ["u", "v"], "item_id": ["a b", "c"]}))


@pytest.mark.parametrize("budget", ["--max-c-kl=0", "--option=max_c_kl=0", "--fair.optimal.max_c_kl=0"])
def test_a_budget_is_never_met_for_want_of_a_history(budget, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LISTS.to_csv("main.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    assert main(f"rerank --scores main.csv --items items.csv --output out.csv {budget}".split()) == 2
    assert "Give --history" in capsys.readouterr().err


def test_an_option_takes_only_its_own_values():
    with pytest.raises(rf.InputError, match="Did you mean 'lowest'"):
        rf.compare(LISTS, ITEMS, best_score="lowst")

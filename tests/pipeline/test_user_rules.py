"""A rule on users' loss through `compare`, `rerank` and `audit`."""

import numpy as np
import pandas as pd
import pytest

import recbole_fair as rf
from recbole_fair.cli.main import main
from recbole_fair.core.exposure import rank_weights
from recbole_fair.errors import InputError
from recbole_fair.settings.rules import rule_from_text

N_USERS, N_ITEMS = 400, 40
FLOOR = {"field": "maker", "contains": "indie", "min": 0.4}
COUNTRY = np.array(["DE", "FR", "IT", ""])[np.arange(N_USERS) % 4]


@pytest.fixture(scope="module")
def shop():
    """Tables in which Italians have little taste for independent makers, and signed scores."""
    rng = np.random.default_rng(0)
    indie = np.arange(N_ITEMS) >= 25
    taste = rng.normal(size=(N_USERS, N_ITEMS)) - np.outer(np.where(COUNTRY == "IT", 1.5, 1), indie)
    pairs = pd.DataFrame(np.argwhere(np.isfinite(taste)), columns=["user_id", "item_id"])
    validation, held_out = (pairs[(taste + rng.gumbel(size=taste.shape)).ravel() > 3] for _ in range(2))
    return {
        "scores": pairs.assign(score=taste.ravel()),
        "items": pd.DataFrame({"item_id": range(N_ITEMS), "maker": np.where(indie, "indie", "big")}),
        "users": pd.DataFrame({"user_id": range(N_USERS), "country": COUNTRY}),
        "validation": validation,
        "held_out": held_out,
    }


def ndcg_by_user(lists, held_out):
    weights = rank_weights(10)
    found = lists.astype({"user_id": int, "item_id": int}).merge(held_out)
    gains = np.bincount(found.user_id, weights[found["rank"] - 1], N_USERS)
    counts = np.bincount(held_out.user_id, minlength=N_USERS)
    return np.where(counts > 0, gains / weights.cumsum()[counts.clip(1, 10) - 1], np.nan)


def test_every_row_is_judged_and_the_held_out_loss_stands_beside_the_expected(shop, tmp_path):
    rules = [FLOOR, {"users": {"field": "country"}, "max_loss": 0.075}]
    fair = {"rules": rules, "target": {"focus": 0.41, "other": 0.59}, "rerank": ["optimal", "pct"]}
    results = rf.compare(**shop, keep_seen=True, fair=fair | {"cost_curve": []}, output=tmp_path)
    rows = {row.rerank: row for row in results.rows}
    losses = {method: row.rules[1] for method, row in rows.items()}
    assert {method: one.met for method, one in losses.items()} == {
        "none": True,
        "optimal": True,
        "pct": False,
    }
    assert rows["optimal"].complies and losses["none"].value == losses["none"].held_out == 0
    assert (losses["pct"].group, losses["pct"].groups) == ("IT", 3)

    own, kept = (ndcg_by_user(results.lists(rows[method]), shop["held_out"]) for method in ("none", "pct"))
    own, kept = (values[(COUNTRY == "IT") & ~np.isnan(own)] for values in (own, kept))
    draws = np.random.default_rng(0).integers(len(own), size=(2000, len(own)))
    resampled = 1 - kept[draws].sum(axis=1) / own[draws].sum(axis=1)
    assert losses["pct"].held_out == pytest.approx(1 - kept.sum() / own.sum())
    assert losses["pct"].held_out_margin == pytest.approx(1.96 * resampled.std(), rel=0.1)
    by_group = pd.read_csv(tmp_path / rows["pct"].rule_values).set_index("group")
    assert by_group.held_out["IT"] == pytest.approx(losses["pct"].held_out)


@pytest.mark.parametrize(("ceiling", "status"), [("7.5%", 0), ("0.5%", 3)])
def test_the_command_obeys_the_short_form(shop, tmp_path, capsys, ceiling, status):
    flags = ["--rule", "maker=indie>=40%", "--rule", f"loss(country)<={ceiling}", "--keep-seen"]
    for name in ("scores", "items", "users", "validation"):
        shop[name].to_csv(tmp_path / f"{name}.csv", index=False)
        flags += [f"--{name}", str(tmp_path / f"{name}.csv")]
    assert main(["rerank", *flags, "--method", "optimal", "--output", str(tmp_path / "out.csv")]) == status
    assert "is expected to lose" in " ".join(capsys.readouterr().out.split())


def test_a_run_says_when_it_keeps_the_plain_aim(shop, tmp_path):
    fair = {"rules": [FLOOR], "rerank": ["optimal"], "cost_curve": []}
    results = rf.compare(shop["scores"], shop["items"], fair=fair, output=tmp_path)
    assert any("kept the plain aim" in note for note in results.notes)


def test_a_loss_that_cannot_be_measured_is_refused(shop, tmp_path):
    given = {"users": shop["users"], "fair": {"rules": [FLOOR, "loss(country)<=2%"]}, "output": tmp_path}
    with pytest.raises(InputError, match="some scores are negative"):
        rf.compare(shop["scores"], shop["items"], **given)
    with pytest.raises(InputError, match="an audit has only"):
        rf.audit(shop["scores"].query("item_id > 29"), shop["items"], **given)


@pytest.mark.parametrize(
    ("subject", "users"),
    [
        ("country", {"field": "country"}),
        ("country=DE", {"field": "country", "advantaged": "DE"}),
        ("activity", {"activity": 4}),
        ("top=5%", {"top": 0.05}),
        ("sex, activity=2", {"cross": [{"field": "sex"}, {"activity": 2}]}),
    ],
)
def test_the_short_form_names_any_grouping(subject, users):
    assert rule_from_text(f"loss({subject}) <= 2%", "--rule") == {"users": users, "max_loss": 0.02}


@pytest.mark.parametrize(
    "text", ["loss(country)>=2%", "{max_loss: 0.1}", "{users: sex, max_loss: 0.1, min: 0}"]
)
def test_a_faulty_rule_on_users_is_refused(text):
    with pytest.raises(InputError, match=r"plain ceiling|`users` and `max_loss`"):
        rule_from_text(text, "--rule")

import copy

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from recbole_fair.errors import InputError
from recbole_fair.plugin.training import Need, Recipe, TrainingMethod, training_methods
from tests.training.rig import rig
from tests.training.zoo import small_settings

PAIRWISE = {"loss_type": "BPR", "train_neg_sample_args": {"distribution": "uniform"}}


@pytest.fixture
def lend(monkeypatch):
    """Registers the method `lend`, by which user 1 borrows their first unseen items at these weights."""

    def register(weights):
        def prepare(options, context):
            borrowed = np.zeros(context.history.shape)
            unseen = np.flatnonzero(context.history.toarray()[1] == 0)[1:]
            borrowed[1, unseen[: len(weights)]] = weights[: len(unseen)]
            return Recipe(borrowed=csr_array(borrowed))

        monkeypatch.setitem(training_methods, "lend", TrainingMethod(prepare, needs=[Need.TARGETS]))

    return register


def column(batches, name):
    return torch.cat([batch[name] for batch in batches]).numpy()


def counts(run, users, items):
    table = np.zeros(run.context.history.shape)
    np.add.at(table, (users, items), 1)
    return table


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_weight_is_the_mean_number_of_draws(tiny, lend, shuffle):
    lend([0.25, 1.0, 2.5])
    run = rig(tiny, "BPR", "lend", epochs=50, train_batch_size=10_000, shuffle=shuffle)
    batches = run.watch()
    run.fit()
    users, items = column(batches, "user_id"), column(batches, "item_id")
    drawn = counts(run, users, items) / 50
    assert drawn[run.borrowed > 0] == pytest.approx([0.25, 1.0, 2.5], abs=0.15)
    assert np.array_equal(drawn * (run.borrowed == 0), run.context.history.toarray())
    assert set(run.trainer.curves["borrowed_samples"]) == {3, 4, 5}
    places = np.concatenate([np.flatnonzero(run.borrowed[b["user_id"], b["item_id"]]) for b in batches])
    assert places.mean() / len(batches[0]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("stock", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("BPR", {"train_neg_sample_args": {"sample_num": 3}}),
        ("BPR", {"train_neg_sample_args": {"distribution": "popularity"}}),
        ("BPR", {"train_neg_sample_args": {"dynamic": True, "candidate_num": 2}}),
        ("BPR", {"repeatable": True}),
        ("NeuMF", {}),
        ("SASRec", PAIRWISE),
        ("CKE", {}),
    ],
)
def test_borrowed_items_are_targets_and_never_negatives(tiny, model, settings, stock):
    run = rig(tiny, model, "intra", stock=stock, **settings)
    batches = run.watch()
    run.fit()
    users, items = column(batches, "user_id"), column(batches, "item_id")
    if model == "NeuMF":
        positive = column(batches, "label") == 1
        targets, negatives = (counts(run, users[rows], items[rows]) for rows in (positive, ~positive))
    else:
        targets, negatives = counts(run, users, items), counts(run, users, column(batches, "neg_item_id"))
    borrowed = run.borrowed > 0
    assert borrowed.sum() > 50 and targets[borrowed].all() and not negatives[borrowed].any()


def test_the_data_the_sampler_and_the_graph_stay_as_they_were(tiny):
    run = rig(tiny, "LightGCN", "ii_goot", stock=True)
    split, sampler = run.loader._dataset, run.loader._sampler
    rows, used = copy.deepcopy((split.inter_feat, sampler.used_ids))
    run.fit()
    assert run.loader._dataset is split and run.loader._sampler is sampler
    assert all(torch.equal(rows[name], split.inter_feat[name]) for name in rows)
    assert list(used) == list(sampler.used_ids)
    edges = run.model.norm_adj_matrix.to_dense()[: split.user_num, split.user_num :]
    assert np.array_equal(edges > 0, run.context.history.toarray() > 0)


def test_a_borrowed_item_follows_a_real_prefix_of_its_user(tiny):
    run = rig(tiny, "SASRec", "soft_sharing")
    batches = run.watch()
    run.fit()

    def prefixes(parts):
        names = ["user_id", "item_length", "item_id_list"]
        return set(map(tuple, np.column_stack([column(parts, name) for name in names])))

    assert prefixes(batches) == prefixes([run.loader._dataset.inter_feat])
    users = column(batches, "user_id")
    assert run.borrowed[users, column(batches, "item_id")].any()
    assert not run.borrowed[users[:, None], column(batches, "item_id_list")].any()


def test_bert4rec_hides_a_borrowed_item_behind_a_last_mask(tiny):
    run = rig(tiny, "BERT4Rec", "intra", epochs=1, mask_ratio=0.5)
    batches = run.watch()
    run.fit()
    users, items = column(batches, "user_id"), column(batches, "item_id")
    masked, places = column(batches, "Mask_item_id_list"), column(batches, "MASK_INDEX")
    prefixes, targets = column(batches, "item_id_list"), column(batches, "Pos_item_id")
    assert not run.borrowed[users[:, None], column(batches, "Neg_item_id")].any()
    rows = np.flatnonzero(run.borrowed[users, items])
    assert len(rows) > 50
    for row in rows:
        sequence = [*prefixes[row][prefixes[row] > 0], run.model.mask_token][-6:]
        assert masked[row][masked[row] > 0].tolist() == sequence
        assert places[row].tolist() == [0, 0, len(sequence) - 1]
        assert targets[row].tolist() == [0, 0, items[row]]


def test_line_draws_no_borrower_as_a_negative_user(tiny):
    run = rig(tiny, "LINE", "intra", epochs=4)
    draw, drawn = run.model.sampler, []
    run.model.sampler = lambda items: drawn.append((draw(items), items)) or drawn[-1][0]
    run.fit()
    assert drawn and not any(run.borrowed[users, items].any() for users, items in drawn)


def test_a_context_model_gets_the_features_of_the_borrowed_item(tiny):
    columns = {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id", "kind"]}
    run = rig(tiny, "FM", "intra", load_col=columns, threshold={"timestamp": 3}, train_neg_sample_args=None)
    batches = run.watch()
    run.fit()
    items, labels = column(batches, "item_id"), column(batches, "label")
    borrowed = run.borrowed[column(batches, "user_id"), items] > 0
    assert borrowed.any() and labels[borrowed].all() and not labels.all()
    assert np.array_equal(column(batches, "kind"), run.loader._dataset.item_feat["kind"][items])


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("MultiDAE", {"dropout_prob": 0.0}),
        ("CDAE", {"corruption_ratio": 0.0}),
        ("CDAE", {"corruption_ratio": 0.0, "loss_type": "MSE"}),
    ],
)
def test_an_autoencoder_reads_the_history_and_aims_at_more(tiny, model, settings):
    base = rig(tiny, model, epochs=1, **settings)
    run = rig(tiny, model, "intra", epochs=1, **settings)
    inputs = run.watch("forward")
    run.fit()
    history = torch.from_numpy(run.context.history.toarray())
    assert sorted(inputs[0].tolist()) == sorted(history.tolist())

    # RecBole's own loss, had the borrowed items been in the target but not in the input.
    users, forward = torch.arange(len(history)), base.model.forward
    base.model.get_rating_matrix = lambda _: history + torch.from_numpy(run.borrowed).float()
    base.model.forward = lambda _, *more: forward(history, *more)
    expected = base.model.calculate_loss({"user_id": users})
    assert run.trainer.curves["loss"] == [pytest.approx(expected.item(), rel=1e-5)]


def test_enmf_counts_a_borrowed_item_as_one_of_its_own(tiny):
    base = rig(tiny, "ENMF", epochs=1, dropout_prob=0.0)
    run = rig(tiny, "ENMF", "intra", epochs=1, dropout_prob=0.0)
    for model in (base.model, run.model):
        model.H_i.weight.data.fill_(1)
        model.item_embedding.weight.data[0] = 0
    run.fit()
    wanted = run.context.history.toarray() + run.borrowed
    base.model.history_item_matrix = torch.from_numpy((wanted > 0) * np.arange(wanted.shape[1]))
    expected = base.model.calculate_loss({"user_id": torch.arange(len(wanted))})
    assert run.trainer.curves["loss"] == [pytest.approx(expected.item(), rel=1e-4)]


@pytest.mark.parametrize("stock", [False, True])
def test_borrowing_every_item_is_refused(tiny, lend, stock):
    lend([1.0] * 100)
    with pytest.raises(InputError, match="no item left to draw"):
        rig(tiny, "BPR", "lend", stock=stock).fit()


@pytest.mark.slow
def test_dien_has_no_borrowed_item_in_its_negative_sequences(tiny):
    run = rig(tiny, "DIEN", "intra", **small_settings("DIEN"))
    batches = run.watch()
    run.fit()
    split = run.loader._dataset.inter_feat
    assert run.borrowed[split["user_id"][:, None], split["neg_item_id_list"]].any()
    assert not run.borrowed[column(batches, "user_id")[:, None], column(batches, "neg_item_id_list")].any()

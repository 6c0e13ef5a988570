import numpy as np
import pytest
import torch

from recbole_fair.plugin.training.plans import Planner
from recbole_fair.sharing import TransportOptions
from tests.training.rig import rig

# One step of plain gradient descent over all rows, so that the weights show the gradient.
ONE_STEP = {"epochs": 1, "train_batch_size": 10_000, "learner": "sgd", "learning_rate": 1.0}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attn_dropout_prob": 0.0}


def table(model, users):
    return model.user_embedding.weight[users]


def both_tables(model, users):
    return torch.cat([model.user_mf_embedding(users), model.user_mlp_embedding(users)], dim=1)


def propagated(model, users):
    return model.forward()[0][users]


def encoder_mean(model, users):
    return model.eval().forward(model.get_rating_matrix(users))[1]


def check_step(tiny, model, move, vectors, **settings):
    """The hooked step is the base step plus the gradient of the formula, written out."""
    base = rig(tiny, model, **ONE_STEP, **settings).fit()
    run = rig(tiny, model, "inter", {"inter_weight": 0.5, "move_centre": move}, **ONE_STEP, **settings)
    batches = run.watch()
    run.fit()
    start = rig(tiny, model, **ONE_STEP, **settings)
    centres = torch.from_numpy(Planner(run.context).centres(TransportOptions()))
    assert np.array_equal(centres > 0, run.context.disadvantaged)
    assert run.context.advantaged[centres[centres > 0]].all()

    rows = batches[0][centres[batches[0]["user_id"]] > 0]
    own, theirs = vectors(start, rows, centres[rows["user_id"]])
    expected = 0.5 * (own - (theirs if move else theirs.detach())).square().sum(dim=1).mean()
    expected.backward()
    assert run.trainer.curves["inter_loss"] == [pytest.approx(expected.item(), rel=1e-4)]
    for hooked, plain, first in zip(*(r.model.parameters() for r in (run, base, start)), strict=True):
        gradient = torch.zeros_like(first) if first.grad is None else first.grad
        torch.testing.assert_close(plain - hooked, gradient, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("move", [False, True])
@pytest.mark.parametrize(
    ("model", "represent"),
    [("BPR", table), ("NeuMF", both_tables), ("LightGCN", propagated), ("MultiVAE", encoder_mean)],
)
def test_value_and_gradient(tiny, model, represent, move):
    def vectors(start, rows, centres):
        return represent(start.model, rows["user_id"]), represent(start.model, centres)

    check_step(tiny, model, move, vectors)


@pytest.mark.parametrize("move", [False, True])
def test_a_sequence_is_drawn_to_the_latest_prefix_of_its_centre(tiny, move):
    def vectors(start, rows, centres):
        split = start.loader._dataset.inter_feat
        latest = {}
        for row in split["timestamp"].argsort().tolist():
            latest[int(split["user_id"][row])] = row
        theirs = split[[latest[centre] for centre in centres.tolist()]]
        return [start.model(part["item_id_list"], part["item_length"]) for part in (rows, theirs)]

    check_step(tiny, "SASRec", move, vectors, **NO_DROPOUT)


@pytest.mark.parametrize("method", ["inter", "s_dro"])
def test_a_graph_is_propagated_once_per_step(tiny, method):
    run = rig(tiny, "LightGCN", method, epochs=1)
    propagations = run.watch("get_ego_embeddings")
    run.fit()
    assert len(propagations) == len(run.loader)


def test_a_table_that_the_backbone_leaves_alone_gets_the_inter_gradient(tiny):
    run = rig(tiny, "KD_DAGFM", "inter", {"inter_weight": 0.5}, **ONE_STEP)
    run.model.phase = "distillation"
    weight = run.model.token_embedding_table.embedding.weight
    start = weight.detach().clone().requires_grad_()
    batches = run.watch()
    run.fit()
    centres = torch.from_numpy(Planner(run.context).centres(TransportOptions()))
    users = batches[0]["user_id"][centres[batches[0]["user_id"]] > 0]
    rows = start[run.model.token_field_offsets[run.model.token_field_names.index("user_id")] :]
    (0.5 * (rows[users] - rows[centres[users]]).square().sum(dim=1).mean()).backward()
    torch.testing.assert_close(weight, start - start.grad)

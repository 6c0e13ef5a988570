import pytest
import torch
from recbole.model.abstract_recommender import AutoEncoderMixin, GeneralRecommender
from recbole.model.general_recommender import BPR, LightGCN, MultiVAE
from recbole.model.sequential_recommender import DIEN
from recbole.utils import InputType

from recbole_fair.errors import InputError
from recbole_fair.plugin.training import Adapter, Recipe, TrainingMethod, register_adapter, training_methods
from recbole_fair.plugin.training.zoo import _registered, adapter_for
from tests.training.rig import rig


class Plain(GeneralRecommender):
    input_type = InputType.PAIRWISE

    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.people = torch.nn.Embedding(self.n_users, 4)
        self.things = torch.nn.Embedding(self.n_items, 4)

    def calculate_loss(self, batch):
        gap = self.things(batch[self.NEG_ITEM_ID]) - self.things(batch[self.ITEM_ID])
        return torch.nn.functional.softplus((self.people(batch[self.USER_ID]) * gap).sum(dim=1)).mean()


class WithMethod(Plain):
    def user_representation(self, users):
        return self.people(users)


class Registered(Plain):
    pass


class OwnAutoencoder(Plain, AutoEncoderMixin):
    pass


register_adapter(Registered, Adapter(represent=lambda model, users: model.people(users)))


def test_sharing_needs_no_adapter_but_the_inter_loss_does(tiny):
    assert not torch.equal(rig(tiny, Plain, "intra").fit().weights(), rig(tiny, Plain).fit().weights())
    with pytest.raises(InputError, match="Plain has no user representation"):
        rig(tiny, Plain, "inter")
    with pytest.raises(InputError, match="Plain has no user representation"):
        rig(tiny, Plain, "soft_sharing", {"inter_weight": 0.1})


def test_a_method_and_an_adapter_give_the_same_training(tiny):
    by_method, by_adapter = (rig(tiny, model, "inter").fit() for model in (WithMethod, Registered))
    assert by_method.trainer.curves["inter_loss"][0] > 0
    assert torch.equal(by_method.weights(), by_adapter.weights())


@pytest.mark.parametrize("parent", [BPR, LightGCN, MultiVAE, Registered])
def test_a_subclass_inherits_its_adapter(tiny, parent):
    child = type("Renamed", (parent,), {})
    torch.testing.assert_close(*(rig(tiny, model, "ii_goot").fit().weights() for model in (parent, child)))


def test_an_adapter_changes_only_the_fields_that_it_names(tiny, monkeypatch):
    def code(model, users):
        return model.encoder(model.get_rating_matrix(users))

    monkeypatch.setitem(_registered, MultiVAE, Adapter(represent=code))
    monkeypatch.setitem(_registered, DIEN, Adapter(represent=code))
    assert rig(tiny, "MultiVAE", "ii_goot").fit().trainer.curves["inter_loss"][0] > 0
    assert adapter_for(DIEN, {}).negative_columns == ("NEG_ITEM_SEQ",)

    child = type("Child", (MultiVAE,), {})
    monkeypatch.setitem(_registered, child, Adapter(reuse=None))
    adapter = adapter_for(child, {})
    assert (adapter.reuse, adapter.represent, adapter.by_user) == (None, code, True)
    monkeypatch.setitem(_registered, child, Adapter(encode=code))
    assert adapter_for(child, {}).represent is None


@pytest.mark.parametrize(
    ("model", "reason"), [(OwnAutoencoder, "batches hold no items"), ("EASE", "not trained by gradient")]
)
def test_sharing_that_would_do_nothing_is_refused(tiny, model, reason):
    with pytest.raises(InputError, match=reason):
        rig(tiny, model, "soft_sharing")


def test_a_loss_that_bypasses_the_hooks_is_noticed(tiny):
    run = rig(tiny, "BPR", "inter")
    with pytest.raises(InputError, match="never called `calculate_loss`"):
        run.trainer._train_epoch(run.loader, 0, loss_func=lambda batch: run.model.user_embedding.weight.sum())


def test_a_term_from_outside_gets_a_curve(tiny, monkeypatch):
    class Shrink:
        name = "shrink"

        def __call__(self, step):
            return step.share * step.model.item_embedding.weight.square().sum()

    monkeypatch.setitem(training_methods, "shrink", TrainingMethod(lambda *_: Recipe(terms=[Shrink()])))
    first, second = rig(tiny, "BPR", "shrink").fit().trainer.curves["shrink"]
    assert 0 < second < first

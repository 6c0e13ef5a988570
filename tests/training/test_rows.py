import torch
from recbole.data.interaction import Interaction

from recbole_fair.plugin.training.step import BatchLayout

LAYOUT = BatchLayout("user", copies=2, triple_fields=frozenset(["head"]))
BATCH = Interaction(
    {"user": torch.tensor([1, 2, 3, 4, 5] * 2), "negative": torch.arange(10), "head": torch.arange(7)}
)


def lists(batch):
    return [batch[name].tolist() for name in batch]


def test_a_selection_keeps_the_blocks_and_all_triples():
    assert lists(LAYOUT.select(BATCH, torch.tensor([0, 3]))) == [[1, 4, 1, 4], [0, 3, 5, 8], list(range(7))]


def test_slices_divide_samples_and_triples():
    assert lists(LAYOUT.slice(BATCH, 0, 2)) == [[1, 2, 3, 1, 2, 3], [0, 1, 2, 5, 6, 7], [0, 1, 2, 3]]
    assert lists(LAYOUT.slice(BATCH, 1, 2)) == [[4, 5, 4, 5], [3, 4, 8, 9], [4, 5, 6]]


def test_a_batch_too_small_to_divide_goes_whole_to_every_rank():
    assert lists(LAYOUT.slice(BATCH, 3, 4)) == lists(BATCH)

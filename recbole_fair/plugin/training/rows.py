"""Parts of a training batch that are batches in their own right."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from recbole.data.interaction import Interaction
from torch import Tensor


@dataclass(frozen=True)
class BatchLayout:
    """RecBole stacks `copies` blocks of the same samples, one per negative, and may add graph triples.

    A sample is one row of a block. Some models rely on the blocks, so every part keeps them.
    """

    user_field: str
    copies: int = 1
    triple_fields: frozenset[str] = frozenset()

    @classmethod
    def of(cls, loader: Any, user_field: str) -> Self:
        if not hasattr(loader, "kg_dataloader"):
            return cls(user_field, getattr(loader, "times", 1))
        triples = loader.kg_dataloader
        fields = frozenset([*triples.dataset.kg_feat.columns, triples.neg_tid_field])
        return cls(user_field, loader.general_dataloader.times, fields)

    def users(self, batch: Interaction) -> Tensor:
        """The user of each sample."""
        column = batch[self.user_field]
        return column[: len(column) // self.copies]

    def size(self, batch: Interaction) -> int:
        return len(self.users(batch)) if self.user_field in batch else len(batch)

    def select(self, batch: Interaction, samples: Tensor) -> Interaction:
        """These samples, with all the triples."""
        blocks = torch.arange(self.copies, device=samples.device)[:, None] * self.size(batch)
        rows = (blocks + samples).flatten()
        return Interaction(
            {name: batch[name] if name in self.triple_fields else batch[name][rows] for name in batch}
        )

    def slice(self, batch: Interaction, index: int, count: int) -> Interaction:
        """One of `count` parts, of the samples and of the triples."""
        columns = {}
        for name in batch:
            blocks = batch[name].unflatten(0, (1 if name in self.triple_fields else self.copies, -1))
            # Some models fail on a single row, so a batch too small for two each is not divided.
            if blocks.shape[1] >= 2 * count:
                blocks = blocks.tensor_split(count, dim=1)[index]
            columns[name] = blocks.flatten(0, 1)
        return Interaction(columns)

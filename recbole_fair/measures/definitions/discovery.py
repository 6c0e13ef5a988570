"""What lists offer beyond accuracy: items that few users know, and variety within a list."""

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric


@register_metric("Novelty", heading="Little-known items", needs=("history",), label_free=True)
def novelty(lists: Lists) -> np.ndarray:
    """How little known the items in a list are, in bits: 1 if half of all users have had them, 10 if one in
    1,024 has.

    An item that nobody has had counts as if one user had.
    """
    bits = np.log2(lists.n_users / np.maximum(lists.popularity, 1))
    lengths = lists.slots.lengths
    return lists.slots.sums(bits[lists.slots.items]) / np.where(lengths > 0, lengths, np.nan)


@register_metric("ILD", heading="Variety in a list", label_free=True)
def intra_list_diversity(lists: Lists) -> np.ndarray:
    """How unlike the items in a list are: 0 if all are in the same groups, 1 if no two share a group.

    It is the mean, over the pairs in a list, of 1 less the cosine between the two items' groups. Items
    without a label are left out, and a list needs two others.
    """
    groups, slots = lists.policy.groups, lists.slots
    table = lists.membership.groups
    items, places = np.nonzero((table >= 0) & groups.labelled[table])
    counts = np.bincount(items, minlength=len(table))
    unit_vectors = csr_array(
        (counts[items] ** -0.5, (items, table[items, places])), shape=(len(table), len(groups.names))
    )
    listed = slots.attention(np.ones(lists.k), len(table))
    n = listed @ (counts > 0).astype(float)
    # The square of a sum of n unit vectors is n plus the cosines of all ordered pairs.
    cosines = (listed @ unit_vectors).power(2).sum(axis=1) - n
    return (1 - cosines / np.where(n > 1, n * (n - 1), np.nan)).clip(0, 1)

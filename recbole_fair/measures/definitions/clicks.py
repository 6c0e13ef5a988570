"""What the users of served lists clicked on."""

import numpy as np

from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric


@register_metric("Clicks", needs=("clicks",), label_free=True, heading="Clicks per list")
def clicks_per_list(lists: Lists) -> np.ndarray:
    """The clicks per list, over all lists: those without a click count too."""
    assert lists.slots.clicks is not None
    clicks = lists.slots.sums(lists.slots.clicks)
    return clicks if lists.served is None else np.where(lists.served, clicks, np.nan)

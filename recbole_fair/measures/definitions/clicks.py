"""What the users of served lists clicked on."""

import numpy as np

from recbole_fair.measures.lists import Lists
from recbole_fair.measures.metric import register_metric


@register_metric("Clicks", needs=("clicks",), label_free=True, heading="Clicks per list")
def clicks_per_list(lists: Lists) -> np.ndarray | float:
    """The clicks per list, over all lists: those without a click count too.
    In a comparison it is an estimate, from the chance of a click that was fitted on the log.
    """
    if lists.slots.clicks is None:
        estimate = lists.estimate_clicks and lists.estimate_clicks(lists.slots, lists.k)
        return np.nan if estimate is None or estimate.clicks is None else estimate.clicks
    clicks = lists.slots.sums(lists.slots.clicks)
    return clicks if lists.served is None else np.where(lists.served, clicks, np.nan)

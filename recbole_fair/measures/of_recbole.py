"""What RecBole's own metrics of the whole catalogue mean. Its classes compute them, and say none of this."""

from typing import Any

_FAIRNESS = {"fairness": True, "label_free": True}

# By key: the fields of `Metric` that are known.
RECBOLE_TRAITS: dict[str, dict[str, Any]] = {
    "gauc": {"description": "The chance that a held-out item outranks another item in its user's ranking."},
    "itemcoverage": {**_FAIRNESS, "description": "The share of all items that appear in any list."},
    "giniindex": {**_FAIRNESS, "description": "How unequally often the items appear: 0 if all appear alike."},
    "averagepopularity": {
        **_FAIRNESS,
        "description": "The mean number of training interactions of the items in a list.",
    },
    "tailpercentage": {**_FAIRNESS, "description": "The share of a list's items that are in the long tail."},
    # RecBole divides the entropy by the number of items shown, so lists that are all alike score best.
    "shannonentropy": {
        "label": "H_per_item",
        "direction": 0,
        "label_free": True,
        "description": "What RecBole calls ShannonEntropy is no entropy: it is divided by the number of "
        "items shown, so it falls as exposure spreads. ItemEntropy is the entropy itself.",
    },
}

"""The kinds of limit. To add one, write a subclass of `Limit` in a file here, and name it in `FOR_RULES`."""

from collections.abc import Callable

from recbole_fair.core.rules import Rule
from recbole_fair.reranking.methods.optimal.limits.exposure import ExposureLimit
from recbole_fair.reranking.methods.optimal.limits.kept_shares import LossLimit
from recbole_fair.reranking.methods.optimal.limits.limit import Limit
from recbole_fair.reranking.methods.optimal.users import UserCandidates

# How a rule becomes a limit, by the quantity that the rule bounds.
FOR_RULES: dict[str, Callable[[Rule, UserCandidates], Limit]] = {
    "exposure": ExposureLimit.of,
    "loss": LossLimit.of,
}

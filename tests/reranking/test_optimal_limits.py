"""A limit of a new kind needs one class and one line, and the solver then keeps it with all the others."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from recbole_fair.core.rules import Rule
from recbole_fair.reranking.methods.optimal import OptimalOptions
from recbole_fair.reranking.methods.optimal.limits import FOR_RULES, Limit
from recbole_fair.reranking.solving import solve
from tests.reranking.cases import make_case

SHIPPING = np.random.default_rng(5).integers(1, 5, 60) / 5  # what it costs to deliver each item


class ShippingRule(Rule):
    """A ceiling on the mean cost of delivering what is shown."""

    def values(self, reach):
        return np.array([SHIPPING @ reach.exposure])


@dataclass(frozen=True, eq=False)
class ShippingLimit(Limit):
    @classmethod
    def of(cls, rule, users):
        return cls(users, np.array([-np.inf]), rule.high, np.zeros(1))

    def by_item(self):
        return csr_array(SHIPPING[:, None])

    def item_classes(self):
        return np.unique(SHIPPING, return_inverse=True)[1][:, None]


@pytest.mark.parametrize("users", [8, 5000])  # by annealing, and on a sample
def test_a_toy_limit_holds_with_the_target_and_the_budget(users, monkeypatch):
    monkeypatch.setitem(FOR_RULES, "shipping", ShippingLimit.of)
    case = make_case(users=users)
    policy, options = case.policy(), OptimalOptions(max_c_kl=0.1)
    ceiling = ShippingRule("shipping", policy.groups, np.zeros(1), np.array([0.4]), "shipping")
    without = solve("optimal", options, policy, case.scored())
    result = solve("optimal", options, replace(policy, all_rules=(policy.target, ceiling)), case.scored())

    def mean_cost(lists):
        return np.average(SHIPPING[lists.items], axis=1, weights=policy.weights).mean()

    assert mean_cost(without) > 0.44
    assert 0.39 < mean_cost(result) <= 0.4 + 1e-9
    assert result.feasible and result.c_kl <= 0.1 + 1e-9
    assert result.exposure == pytest.approx([0.5, 0.5], abs=0.001)
    assert result.fit.rule_prices[0].prices[0] < 0

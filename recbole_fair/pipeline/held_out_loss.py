"""What groups of users lose on held-out data, beside the expected loss by which their rule is judged."""

from dataclasses import replace

import numpy as np

from recbole_fair.core.rules import Verdict
from recbole_fair.measures.definitions.accuracy import ndcg
from recbole_fair.measures.significance import GroupedLists
from recbole_fair.pipeline.prepared import UNCHANGED, PreparedSplit
from recbole_fair.reranking.solving import Reranked


def with_held_out_losses(prepared: PreparedSplit, reranked: Reranked) -> list[Verdict]:
    """The verdicts of the further rules on `reranked`. Those on users also get each group's loss of NDCG."""
    if not reranked.policy.loss_rules or not prepared.split.judged.any():
        return reranked.rules
    untouched = prepared.rerank(UNCHANGED, replace(reranked.policy, all_rules=()))
    own, kept = (ndcg(prepared.lists(lists)) for lists in (untouched, reranked))
    users = prepared.split.users
    return [
        _with_losses(verdict, users, own, kept) if verdict.rule.on == "loss" else verdict
        for verdict in reranked.rules
    ]


def _with_losses(verdict: Verdict, users: np.ndarray, own: np.ndarray, kept: np.ndarray) -> Verdict:
    """`verdict` with the share of the lists' `own` NDCG that each group has not `kept`, and its interval."""
    membership = verdict.rule.grouping.membership
    groups = membership.labels[users]
    lists = GroupedLists([users], [groups], membership.n_groups)
    before = lists.means(own).means
    before = np.where(before > 0, before, np.nan)
    losses = lists.means(own - kept).means / before
    # The delta method: the error of a ratio of two means is that of this one mean, over the denominator.
    margins = lists.means(own - kept - losses[groups] * own).margins / before
    return replace(verdict, held_out=losses, held_out_margins=margins)

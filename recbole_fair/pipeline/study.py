"""The settings brought to bear on one data set: its groups, its rules, and what is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy.sparse import csr_array

from recbole_fair.core.group_definitions import DEFAULT_USER_GROUPS, UserGrouping, as_numbers
from recbole_fair.core.grouping import Grouping
from recbole_fair.core.notes import Notes
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.users_and_items import UsersAndItems
from recbole_fair.errors import InputError, option
from recbole_fair.measures.metric import Metric, MetricColumn, columns_for, metrics
from recbole_fair.pipeline.groups import one_group_each, user_groups
from recbole_fair.pipeline.rules import bounded_alone, make_policies
from recbole_fair.pipeline.segments import segments_of
from recbole_fair.pipeline.selection import ValidationGoal
from recbole_fair.pipeline.system import Split
from recbole_fair.reranking.problem import check_k, rerankers
from recbole_fair.reranking.solving import check_reranker, ignored_inputs
from recbole_fair.rescoring.rescorer import rescorers
from recbole_fair.settings.fair import FairSettings
from recbole_fair.sparse import RepeatedRows, pairs_matrix


@dataclass(frozen=True, eq=False)
class Study:
    """What is asked of one data set. It holds nothing of the validation or test labels.

    Attributes:
        known: the users, the items and the training interactions.
        notes: receives what the run should announce.
        fair: the settings.
        topk: the lengths at which lists are measured.
        policies: one for each target. Each gets rows of its own.
        user_specs: the user groupings as the settings give them; empty for the default.
        user_groups: those groupings, or the default one, over all users.
        traffic: (users,) how much each user's list counts in exposure, if not all count alike.
        user_weights: (users,) each user's weight in PCT's solvers, if given.
        asked: the metrics' names; None for those that fit the data.
        available: the metrics that can be named, by lower-case label.
        goal: what decides between settings on the validation split.
    """

    known: UsersAndItems
    notes: Notes
    fair: FairSettings
    topk: Sequence[int]
    policies: list[Policy]
    user_specs: list[UserGrouping]
    user_groups: tuple[Grouping, ...]
    traffic: np.ndarray | None
    user_weights: np.ndarray | None
    asked: Sequence[str] | None
    available: Mapping[str, Metric]
    goal: ValidationGoal

    @property
    def k(self) -> int:
        """The length of the lists that are made."""
        return max(self.topk)

    @property
    def policy(self) -> Policy:
        """The policy of the first target."""
        return self.policies[0]

    @property
    def item_groups(self) -> Grouping:
        """The main grouping of the items."""
        return self.policy.groups

    @property
    def user_label(self) -> str:
        """The labels of the user groupings, as rows store them."""
        return "; ".join(grouping.label for grouping in self.user_groups)

    @property
    def has_minority(self) -> bool:
        """Whether one group stands out: it was named or bounded, or there are only two."""
        named = self.fair.block.minority or bounded_alone(self.item_groups, self.fair.targets)
        return bool(named or np.count_nonzero(self.item_groups.labelled) <= 2)

    @property
    def draws_cost_curve(self) -> bool:
        """Whether a cost curve is measured. By default it takes a target, and a group that stands out."""
        shares = self.fair.block.cost_curve
        return bool(self.policy.target and self.has_minority) if shares is None else bool(shares)

    @property
    def draws_frontier(self) -> bool:
        """Whether a frontier is measured: when asked for, or in place of a cost curve that would not fit."""
        in_its_place = self.fair.block.cost_curve is None and not self.draws_cost_curve
        aims = any(rerankers[name].follows_target for name in self.fair.rerankers)
        return bool(self.fair.block.frontier or (in_its_place and aims))

    @cached_property
    def everyone(self) -> Audience:
        """All users of the data set, one row each."""
        history = self.known.history
        return Audience(
            self.item_groups.membership.mix(csr_array(history, dtype=float)),
            np.diff(history.indptr),
            self.traffic,
            self.user_weights,
            groupings=self.user_groups,
            users=np.arange(history.shape[0]),
        )

    def audience(self, split: Split) -> Audience:
        """Whom the lists of `split` are for."""
        everyone = self.everyone
        segments = segments_of(split, self.policy.rules, self._user_column, self.notes)
        if split.served is None:
            return replace(everyone.take(split.users), arrival=split.arrival, segments=segments)
        history = RepeatedRows(everyone.history, split.users)
        audience = replace(
            replace(everyone, history=None).take(split.users), history=history, segments=segments
        )
        if not split.exposure_per_row:
            return audience
        # A list divides its traffic among its ranks, so it needs as much as they have attention.
        attention = split.served.sums(self.policy.weights[split.served.ranks])
        traffic = attention if audience.traffic is None else attention * audience.traffic
        return replace(audience, traffic=traffic)

    def _user_column(self, column: str) -> Grouping:
        return one_group_each(column, self.known.user_labels(column)).padded(self.known.padding)

    def audience_at_request(self, split: Split) -> Audience:
        """`audience`, with each list's history as it stood at the request. A server knows only that one."""
        assert split.histories is not None
        training = self.known.history[split.users]
        history = (training + pairs_matrix(*split.histories.pairs(), training.shape)).sign()
        mix = self.item_groups.membership.mix(csr_array(history, dtype=float))
        return replace(self.audience(split), history=mix, history_length=np.diff(history.indptr))

    def policy_for(self, reranker: str, policy: Policy) -> Policy:
        """`policy` as the reranker of that name is given it.

        The default target goes only to rerankers that need one, so that adding one to a run changes no other.
        """
        keeps = self.fair.block.target or rerankers[reranker].follows_target
        return policy if keeps else policy.with_target(None)

    def columns(self, names: Sequence[str], where: str = "metrics") -> list[MetricColumn]:
        """The columns that `names` ask for. `where` is the setting that gave them, for messages."""
        return columns_for(names, self.available, where)

    def cut_to(self, k: int) -> "Study":
        """The same study of only the first `k` ranks."""
        policies = [replace(policy, weights=policy.weights[:k]) for policy in self.policies]
        return replace(self, topk=[k], policies=policies)

    def check_auditable(self) -> None:
        """Refuse a rule that served lists alone cannot be judged by."""
        if self.policy.loss_rules:
            raise InputError(
                f"“{self.policy.loss_rules[0].label}” compares lists with the model's own, and an audit has "
                "only those that were served. Leave the rule out, or use `compare`, which has the scores."
            )

    def check(self, split: Split, validates: bool) -> None:
        """Refuse what the methods cannot do on `split`. `validates` says whether there is validation data."""
        audience, fair = self.audience(split), self.fair
        if split.served is not None:
            self.check_auditable()
        if self.traffic is not None and not self.traffic[split.users].any():
            raise InputError(f"fair.traffic: '{fair.block.traffic}' is 0 for every user who has a list.")
        for name in fair.rescorers:
            if rescorers[name].needs_validation and not validates:
                raise InputError(
                    f"'{name}' is fitted on validation data. Give eval_args.split a validation part, or give "
                    f"`compare` {option('validation')}."
                )
            if check := rescorers[name].check:
                for variant in fair.rescorers[name]:
                    check(self.known, self.user_groups, variant.options)
        for name, variants in fair.rerankers.items():
            if rerankers[name].needs_history and not self.known.counts.nnz:
                raise InputError(f"'{name}' keeps lists near each user's history. Give {option('history')}.")
            for variant, policy in product(variants, [self.policy_for(name, p) for p in self.policies]):
                check_reranker(name, variant.options, policy, audience, validates)
                if name != "none":
                    self.notes.extend(ignored_inputs(name, variant.options, policy, audience))
        if fair.needs_validation and not validates:
            raise InputError(
                "Options given as lists are chosen on validation data, and there is none. Give some, "
                "or set fair.sweep: all."
            )


def make_studies(
    known: UsersAndItems,
    notes: Notes,
    fair: FairSettings,
    topk: Sequence[int],
    asked: Sequence[str] | None = None,
    available: Mapping[str, Metric] = metrics,
    goal: ValidationGoal | None = None,
) -> list[Study]:
    """A study for each way of grouping the users. The arguments are fields of `Study`; see there."""
    check_k(max(topk))
    policies = make_policies(known, notes, fair, max(topk))
    traffic, weights = (_per_user(known, fair, key) for key in ("traffic", "user_weights"))
    by_default = (
        [DEFAULT_USER_GROUPS] if known.counts.nnz and known.counts.shape[0] > known.padding + 1 else []
    )
    goal, studies = goal or ValidationGoal("ndcg", max(topk)), []
    for specs in fair.user_groupings:
        groupings = tuple(user_groups(known, spec) for spec in specs or by_default)
        studies.append(
            Study(
                known, notes, fair, topk, policies, specs, groupings, traffic, weights, asked, available, goal
            )
        )
    return studies


def _per_user(known: UsersAndItems, fair: FairSettings, key: str) -> np.ndarray | None:
    """(users,): the numbers in the users' column that the setting `key` names, if it names one."""
    field = getattr(fair.block, key)
    if field is None:
        return None
    numbers = as_numbers(known.user_labels(field), f"fair.{key} needs one number per user, and '{field}'")
    valid = (numbers < np.inf) & (numbers >= 0 if key == "traffic" else numbers > 0)
    if not valid.all():
        user = int(valid.argmin())
        found = "no value" if np.isnan(numbers[user]) else f"{numbers[user]:g}"
        wanted = "number that is not negative" if key == "traffic" else "positive number"
        raise InputError(
            f"fair.{key}: user '{known.user_ids[user + known.padding]}' has {found} in '{field}'. "
            f"Give every user one {wanted}."
        )
    return np.append(np.ones(known.padding), numbers)

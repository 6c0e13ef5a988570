"""One split's scores, read once, from which any reranker's lists are made and measured."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from recbole_fair.core.click_estimate import ClickEstimate
from recbole_fair.core.policy import Audience, Policy
from recbole_fair.core.scores import Batch, ChangedScores, Scores
from recbole_fair.core.slots import Slots
from recbole_fair.files.reading.cells import as_text
from recbole_fair.measures.lists import Lists
from recbole_fair.measures.measuring import Measured, measure
from recbole_fair.measures.metric import MetricColumn
from recbole_fair.measures.resampling import folds_of, hashes_of, hashes_of_numbers
from recbole_fair.parallel import frozen
from recbole_fair.pipeline.clicks import aims_at_clicks
from recbole_fair.pipeline.length_classes import LengthClass, joined, length_classes, what_is_left
from recbole_fair.pipeline.study import Study
from recbole_fair.pipeline.system import Split
from recbole_fair.registry import Options
from recbole_fair.reranking.building import ScoredSplit
from recbole_fair.reranking.candidates import top_k
from recbole_fair.reranking.problem import Wanted, rerankers
from recbole_fair.reranking.solving import Reranked, solve
from recbole_fair.rescoring.rescorer import Rescoring
from recbole_fair.settings.fair import Variant

UNCHANGED = Variant("none", Options(), {})


def id_hashes(ids: pa.Array | np.ndarray) -> np.ndarray:
    """`hashes_of` the `ids`, which may be of any type and are taken as text. A missing one is empty."""
    ids = ids if isinstance(ids, pa.Array) else pa.array(ids)
    if pa.types.is_integer(ids.type) and (numbers := ids.fill_null(0).to_numpy()).min(initial=0) >= 0:
        hashes = hashes_of_numbers(frozen(numbers, np.uint64))
        hashes[ids.is_null().to_numpy(zero_copy_only=False)] = 0
        return hashes
    ids = as_text(ids).cast(pa.large_string())
    _, offsets, text = ids.buffers()
    starts = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return hashes_of(frozen(np.frombuffer(text, np.uint8)), frozen(starts))


class PreparedSplit:
    """One split's candidates. Making one scores the split, which under `torchrun` all processes do together.

    Args:
        study: what is asked.
        split: the scores or the served lists.
        variants: the rerankers whose candidates are kept.
        rescoring: what is done to the scores first.
        validation: the validation split's candidates, for the rerankers that are fitted on them.
        ranked: whether to keep how each ranking goes on after the list, which NDCG_each needs.
        policy: the only policy that lists will be made for, in place of the study's.
    """

    def __init__(
        self,
        study: Study,
        split: Split,
        variants: Sequence[Variant] = (),
        *,
        rescoring: Rescoring | None = None,
        validation: "PreparedSplit | None" = None,
        ranked: bool = False,
        policy: Policy | None = None,
    ) -> None:
        self.study, self.split, self.validation = study, split, validation
        self.policy, self.audience = policy or study.policy, study.audience(split)
        if rescoring is not None and rescoring.fitted_lift is not None:
            self.audience = study.audience_at_request(split)
        n_scored = len(split.users) - split.n_unscored
        self.parts = [] if split.scores is None else length_classes(split.scores, n_scored, self.policy.k)
        self.scored = [self._prepare(part, rescoring) for part in self.parts]
        self.is_rescored = rescoring is not None
        self._estimates: WeakKeyDictionary[Slots, ClickEstimate] = WeakKeyDictionary()
        heads = []
        for part, scored in zip(self.parts, self.scored, strict=True):
            policies = [what_is_left(policy, part.k) for policy in ([policy] if policy else study.policies)]
            wanted = [
                rerankers[variant.method].wants(variant.options, study.policy_for(variant.method, one))
                for variant in variants
                for one in policies
            ]
            head = partial(self._head, part.rows) if ranked else lambda batch: None
            heads += scored.scan([Wanted(), *wanted], part.k, head)
        self.ranking = None
        if ranked and heads:
            rows, slots = zip(*heads, strict=True)
            ranking = Slots.concatenate(slots).take(np.argsort(np.concatenate(rows)))
            self.ranking = ranking.with_empty_lists(split.n_unscored)

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the scores were read."""
        masked = sum(scored.n_masked for scored in self.scored)
        cut, in_parts = sum(scored.n_cut for scored in self.scored), len(self.parts) > 1
        notes = {
            f"Scores far below all others, taken as masks and never shown: {masked:,}.": masked,
            f"To bound memory, {cut:,} very long lists keep only their best candidates, at least 200.": cut,
            "To bound memory, lists of like length are reranked together, the shortest first.": in_parts,
        }
        return [note for note, applies in notes.items() if applies]

    def rerank(
        self, variant: Variant = UNCHANGED, policy: Policy | None = None, *, wants_details: bool = True
    ) -> Reranked:
        """The lists of the reranker `variant` under `policy`: by default, the best-scored items.

        Served lists are returned as they are, and held to the target. Without `wants_details`, a reranker
        may skip the details that cost time, such as `optimal`'s gap.
        """
        policy = policy or self.policy
        if self.split.served is not None:
            return Reranked(self.split.served, policy, self.audience, True, {})
        n_unscored = self.split.n_unscored
        if not n_unscored:
            return self._rerank_parts(variant, policy, self.audience, wants_details)
        # The held-out data brought these users in, so no reranker may know of them.
        scored = self.audience.take(np.arange(len(self.audience) - n_unscored))
        reranked = self._rerank_parts(variant, policy, scored, wants_details)
        return replace(reranked, slots=reranked.slots.with_empty_lists(n_unscored), audience=self.audience)

    def _rerank_parts(
        self, variant: Variant, policy: Policy, audience: Audience, wants_details: bool
    ) -> Reranked:
        """The lists of `audience`, who are all the users that have scores."""
        earlier = self.validation.scored if self.validation else [None] * len(self.scored)
        by_clicks = self.aims_at_clicks(variant)
        sources = (
            [(one, None) for one in self._by_clicks] if by_clicks else zip(self.scored, earlier, strict=True)
        )
        done: list[Reranked] = []
        for part, (scored, validation) in zip(self.parts, sources, strict=True):
            left = what_is_left(self.study.policy_for(variant.method, policy), part.k, done, audience)
            done.append(
                solve(variant.method, variant.options, left, scored, validation, wants_details=wants_details)
            )
        reranked = replace(done[0], policy=policy)
        if len(done) > 1:
            reranked = joined(self.parts, done, policy, audience, rerankers[variant.method].takes_rules)
        if by_clicks and self.split.clicks:
            details = {**reranked.details, "aims_at": "clicks"}
            return replace(reranked, slots=self.split.clicks.with_scores(reranked.slots), details=details)
        return reranked

    def aims_at_clicks(self, variant: Variant) -> bool:
        """Whether the reranker `variant` is given the chances of a click in place of the scores."""
        has_aim = self.split.clicks is not None and self.split.clicks.aim is not None
        return has_aim and not self.is_rescored and aims_at_clicks(variant)

    @cached_property
    def _by_clicks(self) -> list[ScoredSplit]:
        """Like `scored`, with the chances of a click as the scores."""
        assert self.split.clicks is not None
        appeal = self.split.clicks.appeal
        return [
            replace(scored, scores=ChangedScores(scored.scores, partial(appeal, part.rows)))
            for part, scored in zip(self.parts, self.scored, strict=True)
        ]

    def estimate_clicks(self, slots: Slots, k: int) -> ClickEstimate | None:
        """What the first `k` ranks of the lists `slots` would get, if there is a log to tell."""
        if self.split.clicks is None:
            return None
        if slots not in self._estimates:
            self._estimates[slots] = self.split.clicks.estimate(slots, k, by_scores=not self.is_rescored)
        return self._estimates[slots]

    def measure(
        self,
        reranked: Reranked,
        columns: Sequence[MetricColumn],
        reference: Mapping[str, float] | None,
        *,
        policy: Policy | None = None,
        topk: Sequence[int] | None = None,
    ) -> Measured:
        """Measure `columns` on the lists `reranked`, at each length in `topk`: by default, the study's.

        `reference` is P_A for ξ-UOF, or None for the untouched backbone's lists. `policy` is what the lists
        are judged by, if not what they were made for.
        """
        return measure(self.lists(reranked, policy), columns, topk or self.study.topk, reference)

    def lists(self, reranked: Reranked, policy: Policy | None = None) -> Lists:
        """`reranked` as a metric is given it, under its own policy or else under `policy`."""
        return Lists(
            reranked.slots,
            policy or reranked.policy,
            self.audience,
            self.split.relevant,
            self.ranking,
            gains=self.split.gains,
            judged=self.split.judged,
            served=np.arange(len(self.split.users)) < len(self.split.users) - self.split.n_unscored,
            estimate_clicks=self.estimate_clicks,
            known=self.study.known,
            known_reach=reranked.reach,
        )

    @cached_property
    def folds(self) -> np.ndarray:
        """(lists,): the fold of each list's user, by which the users are resampled."""
        return folds_of(id_hashes(self.study.known.user_ids))[self.split.users]

    def reference(self, columns: Sequence[MetricColumn]) -> dict[str, float]:
        """P_A for the ξ-UOF among `columns`, if these are the untouched backbone's scores."""
        advantaged = [column for column in columns if column.facet == "adv"]
        return self.measure(self.rerank(), advantaged, None).reference if advantaged else {}

    def _prepare(self, part: LengthClass, rescoring: Rescoring | None) -> ScoredSplit:
        """The rescored scores, the audience and the labels of one class of lists."""
        whole, relevant = len(part.rows) == len(self.split.users), self.split.relevant
        users = self.split.users[part.rows]
        scores: Scores = part.scores
        if rescoring is not None:
            scores = ChangedScores(scores, partial(self._rescored, rescoring, part.rows))
        if not whole and relevant is not None:
            relevant = relevant[part.rows]
        return ScoredSplit(
            scores, self.audience if whole else self.audience.take(part.rows), users, relevant, part.widest
        )

    def _rescored(self, rescoring: Rescoring, rows: np.ndarray, batch: Batch) -> Any:
        """What `rescoring` makes of a batch of the class of lists that are the split's `rows`."""
        split, rows = self.split, rows[batch.rows]
        histories = None if split.histories is None else split.histories.take(rows)
        hidden = None if split.hidden is None else split.hidden[rows]
        return rescoring.apply(replace(batch, histories=histories, hidden=hidden), split.users[rows])

    def _head(self, rows: np.ndarray, batch: Batch) -> tuple[np.ndarray, Slots]:
        """The batch's rows, and for each so many best items that K are left without the held-out ones.

        Their number depends on the labels, so no reranker sees them.
        """
        rows = rows[batch.rows]
        depths = self.policy.k + self.split.n_relevant[rows]
        best = Slots.of(
            top_k(batch.scores, min(int(depths.max()), batch.scores.shape[1]), items=batch.items).items
        )
        return rows, best.where(best.ranks < depths[best.rows])

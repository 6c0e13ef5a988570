"""From a request to its list, at given prices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from recbole_fair.core.exposure import rank_weights
from recbole_fair.core.rules import Rule
from recbole_fair.core.scores import HIGHEST_MASK, MASK_DISTANCE, find_masks
from recbole_fair.errors import InputError
from recbole_fair.reranking.hit_chance import LINKS
from recbole_fair.serving.kernels import BAD_GROUP, BAD_HISTORY, BAD_SCORE, DOUBTFUL_MASKS, serve
from recbole_fair.serving.layout import PriceLayout
from recbole_fair.serving.prices_file import PricesFile
from recbole_fair.serving.requests import Request, RequestMaker

if TYPE_CHECKING:
    from recbole_fair.serving.lift import Lift


class Ranker:
    """Prices in the form that serves requests. It never changes, so threads may share it.

    Args:
        fitted: The prices.
        rules: Their `all_rules`.
        lift: What rescores the candidates first, if anything does.

    Attributes:
        layout: Where each group's price lies.
        requests: Turns a caller's arguments into a `Request`.
        constants: The last arguments of `serve`, which are the same for all requests.
        drift_depth: How many of a request's best scores tell their level and their spread.
    """

    def __init__(self, fitted: PricesFile, rules: Sequence[Rule], lift: "Lift | None") -> None:
        self._fitted, self.layout, chance = fitted, PriceLayout(fitted, rules), fitted.hit_chance
        self.requests = RequestMaker(fitted, self.layout, lift)
        # The kernel applies the link itself, since the correction for drift lies between it and the map.
        unlinked = chance and chance.model_validate(chance.model_dump() | {"link": "identity"})
        self.drift_depth = max(fitted.k, 2)
        self.constants = (
            self.layout.banned,
            any(groups.rule for groups in fitted.user_groups),
            fitted.kl_weight,
            fitted.tie_width / rank_weights(fitted.k, fitted.weighting).sum(),
            fitted.scale == "range",
            LINKS.index(chance.link) if chance else 0,
            unlinked.coefficients if unlinked else np.empty(0),
            self.layout.list_rules,
            self.layout.counter_of_place,
        )

    def rank(
        self,
        request: Request,
        prices: np.ndarray,
        gain: float = 1.0,
        shift: float = 0.0,
        measures: bool = False,
    ) -> np.ndarray:
        """The positions of the request's list among its candidates, best first.

        Args:
            request: Afterwards its scores are -inf wherever a candidate could not be shown.
            prices: Like `layout.prices`.
            gain: The factor that brings the scores back to the fit's spread.
            shift: What is then added to them.
            measures: Whether to find the level and the spread of the scores.
        """
        scores, page, masks_hidden = request.scores, request.page, False
        positions = np.empty(len(page.weights), np.int32)
        while len(scores):
            length = serve(
                scores,
                request.table,
                request.shown_table,
                request.history,
                request.salt,
                request.history_length,
                request.placement.layout,
                page.weights,
                page.logs,
                positions,
                request.found,
                request.broken,
                self.drift_depth if measures else 0,
                masks_hidden,
                prices,
                gain,
                shift,
                request.traffic,
                request.placement.user_places,
                *self.constants,
            )
            if length >= 0:
                return positions[:length]
            self.handle_fault(length, scores)
            masks_hidden = True
        return positions[:0]

    def handle_fault(self, fault: int, scores: np.ndarray) -> None:
        """Refuse a request for which `serve` gave `fault`, unless hiding masks among its `scores` will do."""
        if fault != DOUBTFUL_MASKS:
            raise self._refusal(fault)
        _hide_masks(scores, self._fitted.fit_summary.score_level)

    def _refusal(self, fault: int) -> InputError:
        """The message for the code `fault`, which the kernel returned in place of a list."""
        if fault == BAD_SCORE:
            return InputError("scores holds +inf. Give finite scores, and -inf for what may not be shown.")
        if fault == BAD_HISTORY:
            return InputError(
                "history must be shares that sum to 1, or all zeros for a user with no history."
            )
        rule = self._fitted.stored_rules[BAD_GROUP - fault]
        names = "group_names" if fault == BAD_GROUP else f"the group_names of the rule '{rule.label}'"
        message = f"item_groups must be indices from 0 to {len(rule.prices) - 1} into {names}, or -1."
        if rule.columns > 1:
            message += " Give an item's groups in rising order, and fill up with -1."
        return InputError(message)


def _hide_masks(scores: np.ndarray, usual: float) -> None:
    """Give -inf to the scores that are masks.

    A request that has no ordinary score is compared with the `usual` score of the fit. Scores that are all
    equal are taken for masks more readily than those that differ.
    """
    finite = scores[scores > -np.inf]
    if finite.max() <= HIGHEST_MASK:
        usual = max(abs(usual), 1 if finite.min() == finite.max() else MASK_DISTANCE)
        scores[find_masks(np.append(scores, usual))[:-1]] = -np.inf
    else:
        scores[find_masks(scores)] = -np.inf

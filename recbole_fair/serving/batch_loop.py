"""The compiled loop over a batch of requests. It calls the kernels that single requests go through."""

from typing import NamedTuple, Self

import numpy as np

from recbole_fair.compiled import kernel
from recbole_fair.serving.kernels import KEPT, LEVEL, N_BROKEN, N_DROPPED, N_FOUND, OWN, SPREAD, gather, serve
from recbole_fair.serving.ranker import Ranker
from recbole_fair.serving.request_batch import Placements, RequestBatch
from recbole_fair.serving.steering import MEASURE_EVERY, LedgerArrays, count_broken, steer, steer_losses


class BatchArrays(NamedTuple):
    """A batch of requests, and the arrays that receive their lists.

    Attributes:
        starts: (requests + 1,) where each request's candidates start.
        items: (candidates,) their numbers.
        scores: (candidates,) changed in place: what may not be shown gets -inf.
        salts: (requests,) each one's salt.
        past_items: The items of all histories.
        past_starts: (requests,) where each one's history starts among them.
        past_ends: (requests,) where it ends.
        keep_seen: Whether past items may be shown.
        chosen: (requests, ranks) receives each list, as positions among its request's candidates.
        lengths: (requests,) receives the length of each list.
        dropped: (requests,) zeros, which receive how many scores were NaN.
    """

    starts: np.ndarray
    items: np.ndarray
    scores: np.ndarray
    salts: np.ndarray
    past_items: np.ndarray
    past_starts: np.ndarray
    past_ends: np.ndarray
    keep_seen: bool
    chosen: np.ndarray
    lengths: np.ndarray
    dropped: np.ndarray

    @classmethod
    def of(cls, batch: RequestBatch, k: int) -> Self:
        """The arrays of `batch`, with room for lists of `k` items."""
        given = batch.starts, batch.items, batch.scores, batch.salts
        past = batch.past.items, batch.past.starts, batch.past.ends
        chosen, (lengths, dropped) = np.zeros((len(batch), k), np.int32), np.zeros((2, len(batch)), np.int64)
        return cls(*given, *past, batch.keep_seen, chosen, lengths, dropped)

    def chosen_candidates(self) -> np.ndarray:
        """(slots,): the lists one after another, as indices into `items` and `scores`."""
        is_filled = np.arange(self.chosen.shape[1]) < self.lengths[:, None]
        return (self.starts[:-1, None] + self.chosen)[is_filled]


class BatchSetting(NamedTuple):
    """What all requests of a batch have in common.

    Attributes:
        item_table: `Catalogue.table`.
        n_shares: `RequestMaker.n_shares`.
        weights: `Page.weights`.
        logs: `Page.logs`.
        shares: (ranks + 1, ranks) by the length of a list, its `shares` for `steer`.
        most: (ranks + 1, ranks + 1) likewise, its `most`.
        most_broken: The most counters of list rules that one list can break.
        drift_depth: As for `serve`, in a request whose scores are measured.
    """

    item_table: np.ndarray
    n_shares: int
    weights: np.ndarray
    logs: np.ndarray
    shares: np.ndarray
    most: np.ndarray
    most_broken: int
    drift_depth: int

    @classmethod
    def of(cls, ranker: Ranker) -> Self:
        """The setting in which `ranker` makes a first page of the usual length."""
        maker, page = ranker.requests, ranker.requests.usual_page
        k = len(page.weights)
        shares, most = np.zeros((k + 1, k)), np.zeros((k + 1, k + 1))
        for length in range(1, k + 1):
            _, shares[length, :length], most[length, : length + 1] = page.attention(length)
        sizes = ranker.layout.most_broken(k), ranker.drift_depth
        return cls(maker.catalogue.table, maker.n_shares, page.weights, page.logs, shares, most, *sizes)


@kernel
def serve_requests(
    batch: BatchArrays,
    placements: Placements,
    setting: BatchSetting,
    constants: tuple,
    books: LedgerArrays,
    adapts: bool,
    gain: float,
    shift: float,
    recent_scores: np.ndarray,
    request: int,
    masks_hidden: bool,
    n_lists: int,
    last_list: int,
) -> tuple[int, int, int]:
    """Serve requests in turn, until none is left, one has a fault, or `last_list` lists have been served.

    Args:
        batch: The requests.
        placements: Where their users stand.
        setting: What they have in common.
        constants: `Ranker.constants`, which are the last arguments of `serve`.
        books: Each list is entered in them.
        adapts: Whether the prices move, and the scores are measured.
        gain: As for `serve`.
        shift: Likewise.
        recent_scores: (measurements, 2) a ring, which receives the level and the spread of some scores.
        request: The first one to serve.
        masks_hidden: Whether the caller has dealt with the masks of that first one.
        n_lists: How many lists the controller has served so far.
        last_list: The number of lists at which to stop.

    Returns:
        The next request to serve, the new `n_lists`, and that request's fault as `serve` gives it, or 0.
    """
    width, broken = setting.item_table.shape[1], np.empty(setting.most_broken, np.int32)
    no_earlier_page = np.empty((0, width), np.int64)
    while request < len(batch.lengths) and n_lists < last_list:
        own, row = slice(batch.starts[request], batch.starts[request + 1]), placements.rows[request]
        scores, layout, user_places = batch.scores[own], placements.layouts[row], placements.user_places[row]
        past = batch.past_items[batch.past_starts[request] : batch.past_ends[request]]
        table, history = np.empty((len(scores), width), np.int64), np.zeros(setting.n_shares)
        n_past, _ = gather(
            batch.items[own],
            past,
            scores,
            len(past),
            batch.keep_seen,
            setting.item_table,
            layout,
            table,
            history,
        )
        measures, found = adapts and (n_lists + 1) % MEASURE_EVERY == 0, np.zeros(N_FOUND)
        length = serve(
            scores,
            table,
            no_earlier_page,
            history,
            np.int64(batch.salts[request]),
            float(n_past),
            layout,
            setting.weights,
            setting.logs,
            batch.chosen[request],
            found,
            broken,
            setting.drift_depth if measures else 0,
            masks_hidden,
            books.prices,
            gain,
            shift,
            1.0,
            user_places,
            *constants,
        )
        batch.dropped[request] += int(found[N_DROPPED])
        if length < 0:
            return request, n_lists, length
        batch.lengths[request] = length
        if length:
            steer(
                scores,
                table,
                layout,
                batch.chosen[request, :length],
                1.0,
                setting.shares[length],
                setting.most[length],
                books.unit if adapts else 0.0,
                books.prices,
                books.clocks,
                books.entries,
                books.tally,
            )
            count_broken(broken[: int(found[N_BROKEN])], books.counter_places, books.entries)
            steer_losses(
                user_places,
                found[OWN],
                found[KEPT],
                adapts,
                books.loss_clocks,
                books.fitted_prices,
                books.prices,
                books.clocks,
                books.entries,
            )
            n_lists += 1
            if measures:
                slot = n_lists // MEASURE_EVERY % len(recent_scores)
                recent_scores[slot, 0], recent_scores[slot, 1] = found[LEVEL], found[SPREAD]
        request, masks_hidden = request + 1, False
    return request, n_lists, 0

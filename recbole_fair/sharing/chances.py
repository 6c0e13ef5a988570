"""The chance that a user takes each item, from item–item tables and that user's history.

The training histories are all that it needs. Some items are hidden, the tables are counted without them, and
a small network learns to find them again. The tables are then counted anew from the whole histories.

The network corrects a first guess, which follows the table `vote` and popularity. It is trained to tell each
hidden item from decoys that are drawn by that guess, so its logit is the logarithm of the true chance over
the guess, less that of the number of decoys (noise-contrastive estimation; Gutmann and Hyvärinen 2010).
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from recbole_fair.core.exposure import NO_ITEM
from recbole_fair.core.histories import Histories
from recbole_fair.parallel import map_each
from recbole_fair.sharing.evidence import (
    BY_POPULARITY,
    N_OF_CANDIDATE,
    N_OF_USER,
    N_TABLES,
    N_TRAITS,
    N_WEIGHINGS,
    Network,
    fill_log_chances,
    gather_evidence,
)
from recbole_fair.sharing.links import Links, link_items
from recbole_fair.sharing.products import top_of_product
from recbole_fair.sparse import pairs_matrix

MOST_READ = 500  # the latest items of a history
# For each weighing, the number of later items with which an item's weight falls by a factor of e.
MEMORY_FOR_NEXT, MEMORY_FOR_ANY, MEMORY_UNTIMED = (2, np.inf, 4), (np.inf, 3, np.inf), (np.inf,) * 3
HIDDEN_SHARE = 0.1
FEWEST_HIDDEN, MOST_HIDDEN = 100, 40_000  # with fewer, the first guess stays uncorrected
DECOYS = 40
UNITS = 32
BATCH = 1024
SCHEDULE = ((0.01, 2200), (0.001, 600))  # learning rates, and the steps taken at each
MOST_EPOCHS = 40
PENALTY, PENALTY_GROWS_BELOW = 0.005, 15_000  # on the weights. It grows as the hidden items get fewer.
LIKELY = 0.6  # an example whose first guess is below this quantile of the decoys' may be dropped
KEPT_OF_UNLIKELY = 0.1


@dataclass(frozen=True, eq=False)
class ItemChances:
    """A fitted model.

    Attributes:
        links: The item–item tables.
        by_age: (`MOST_READ`, weighings) the weight of a history's latest item, of the one before, and so on.
        network: Corrects the first guess.
        repeat_share: The share of the hidden items that their history already held.
    """

    links: Links
    by_age: np.ndarray
    network: Network
    repeat_share: float

    @classmethod
    def fit(
        cls,
        histories: Histories,
        n_items: int,
        *,
        timed: bool,
        next_item: bool,
        validation: tuple[Histories, csr_array] | None = None,
        seed: int = 0,
    ) -> Self:
        """Count the tables and train the network.

        Args:
            histories: One for each user.
            n_items: The number of items in the catalogue.
            timed: Whether the histories are in order of time. If not, their order has no effect.
            next_item: Whether to predict the item that follows a history, which must then be `timed`.
                Otherwise it predicts an item that is missing from anywhere in it, as on a random split.
            validation: Some lists' histories, and lists × items: what was held out for each. The network
                learns to find those items too. They never enter the tables.
            seed: Chooses the hidden items, the decoys and the network's first weights.
        """
        rng = np.random.default_rng(seed)
        memory: tuple[float, ...]
        if timed:
            memory = MEMORY_FOR_NEXT if next_item else MEMORY_FOR_ANY
        else:
            memory, histories = MEMORY_UNTIMED, _shuffled(histories, rng)
        by_age = np.exp(-np.arange(MOST_READ)[:, None] / np.array(memory)).astype(np.float32)
        rest, asked, answers = _hide_items(histories, next_item, rng)
        # BLAS rounds differently for each number of threads, and more would hardly be quicker.
        with threadpool_limits(1, "blas"):
            thinned, links = map_each(lambda part: link_items(part, n_items, timed), [rest, histories])
            examples = [_examples(thinned, by_age, asked, answers, rng)]
            del thinned
            if validation is not None:
                asked, relevant = validation
                rows, answers = relevant[:, :n_items].nonzero()
                chosen = np.sort(rng.permutation(np.flatnonzero(asked.lengths[rows]))[:MOST_HIDDEN])
                examples.append(_examples(links, by_age, asked.take(rows[chosen]), answers[chosen], rng))
            inputs, labels, repeats = map(np.concatenate, zip(*examples, strict=True))
            network = _train_network(inputs, labels, int(np.count_nonzero(~repeats)), rng)
        repeat_share = np.float32((repeats.sum() + 0.01) / (len(repeats) + 1))
        return cls(links, by_age, network, float(repeat_share))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], n_items: int) -> Self:
        """The model of `n_items` items that gave `arrays`. A ValueError says that they do not fit.

        The kernels check no index, so a damaged file must be caught here.
        """
        n_links, n_units = len(arrays["targets"]), len(arrays["biases"])
        shapes = {
            "starts": (n_items + 2,),
            "targets": (n_links,),
            "strengths": (n_links, N_TABLES),
            "traits": (n_items + 1, N_TRAITS),
            "shares": (n_items + 1,),
            "by_candidate": (N_OF_CANDIDATE, n_units),
            "by_user": (N_OF_USER, n_units),
            "biases": (n_units,),
            "by_unit": (n_units,),
            "offset": (1,),
            "by_age": (MOST_READ, N_WEIGHINGS),
            "repeat_share": (1,),
        }
        read = {
            name: np.ascontiguousarray(
                arrays[name], np.uint32 if name in ("starts", "targets") else np.float32
            )
            for name in shapes
        }
        if any(
            read[name].shape != shape or not np.isfinite(read[name]).all() for name, shape in shapes.items()
        ):
            raise ValueError("an array has the wrong shape, or is not finite")
        links = Links(*(read[name] for name in Links._fields))
        network = Network(*(read[name] for name in Network._fields))
        if links.starts.max() > n_links or (links.targets >= n_items).any():
            raise ValueError("a link lies outside the tables")
        return cls(links, read["by_age"], network, float(read["repeat_share"][0]))

    def arrays(self) -> dict[str, np.ndarray]:
        """The whole model as named arrays, for a file."""
        own = {"by_age": self.by_age, "repeat_share": np.array([self.repeat_share], np.float32)}
        return {**self.links._asdict(), **self.network._asdict(), **own}

    @property
    def n_items(self) -> int:
        """The number of items in the catalogue."""
        return len(self.links.shares) - 1

    def of(self, histories: Histories, candidates: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Lists × candidates, twice: the log chance that each is taken, and whether its history holds it.

        Args:
            histories: One for each list.
            candidates: Lists × width, with -1 for an unknown item. By default, the whole catalogue.
        """
        if candidates is not None:
            candidates = np.ascontiguousarray(candidates, np.int32)
        width = self.n_items if candidates is None else candidates.shape[1]
        out, seen = np.empty((len(histories), width), np.float32), np.zeros((len(histories), width), bool)
        model = self.links, self.by_age, self.network, self._unlinked, self.repeat_share
        fill_log_chances(*model, _arrays(histories), candidates, out, seen)
        # The network never saw an empty history, for which popularity is all that there is to go by.
        for row in (histories.starts == histories.ends).nonzero()[0]:
            out[row] = np.log(
                self.links.shares[:-1] if candidates is None else self.links.shares[candidates[row]]
            )
        return out, seen

    def most_voted(self, histories: Histories, k: int, without: csr_array | None = None) -> np.ndarray:
        """Lists × `k`: the items with the most votes from each of `histories`, padded with -1.

        A history's own items are left out, and so are those in its row of `without`, which is lists × items.
        """
        rows, items = histories.pairs()
        ages = np.cumsum(histories.lengths)[rows] - 1 - np.arange(len(rows))
        weights = np.append(self.by_age[:, 0], 0)[np.minimum(ages, len(self.by_age))]
        starts = np.append(0, np.cumsum(histories.lengths))
        held = csr_array((weights, items, starts), shape=(len(histories), self.n_items))
        left_out = held if without is None else pairs_matrix(rows, items, held.shape) + without.astype(bool)
        best = top_of_product(held, self._votes, k, left_out)
        found = np.full((len(histories), k), NO_ITEM, np.int32)
        found[np.arange(k) < np.diff(best.indptr)[:, None]] = best.indices
        return found

    @cached_property
    def _votes(self) -> csr_array:
        return self.links.votes()[: self.n_items, : self.n_items]

    @cached_property
    def _unlinked(self) -> np.ndarray:
        """For each item, its log chance where no link reaches it, less the network's for a typical item."""
        network = self.network
        biases = network.biases + network.by_user[0] * np.log1p(5)  # a short history of typical items
        units = np.maximum(
            np.einsum("it,tu->iu", self.links.traits, network.by_candidate[:N_TRAITS]) + biases, 0
        )
        corrections = ((units - np.maximum(biases, 0)) * network.by_unit).sum(axis=1)
        return (np.log(BY_POPULARITY * self.links.shares) + corrections).astype(np.float32)


def _arrays(histories: Histories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return histories.items, histories.starts, histories.ends


def _shuffled(histories: Histories, rng: np.random.Generator) -> Histories:
    """Each history in a random order, which does not depend on the order that it had."""
    users, items = histories.pairs()
    items = items[np.lexsort((items, users))]
    return Histories.of_lengths(items[np.lexsort((rng.random(len(items)), users))], histories.lengths)


def _hide_items(
    histories: Histories, next_item: bool, rng: np.random.Generator
) -> tuple[Histories, Histories, np.ndarray]:
    """Hide a tenth of each history, and at least one item: the latest for `next_item`, or else any.

    Returns:
        The users' histories without them, the history from which to find each hidden item, and those items.
    """
    users, items = histories.pairs()
    lengths = histories.lengths
    ends = lengths.cumsum()
    ranks = ends[users] - 1 - np.arange(len(items))  # 0 for a user's latest item
    if not next_item:
        ranks = ranks[np.lexsort((rng.random(len(items)), users))]
    n_hidden = np.maximum(lengths * HIDDEN_SHARE, 1).astype(int)
    # Half of the shortest histories stay whole, or the tables would be much thinner than they are in use.
    n_hidden[(lengths < 2) | ((lengths <= 3) & (rng.random(len(lengths)) < 0.5))] = 0
    n_hidden[rng.random(len(lengths)) * n_hidden.sum() > 4 * MOST_HIDDEN] = 0
    hidden = ranks < n_hidden[users]

    rest = Histories.of_lengths(items[~hidden], lengths - n_hidden)
    places = np.sort(rng.permutation(np.flatnonzero(hidden))[:MOST_HIDDEN])
    if next_item:
        return rest, Histories(items, (ends - lengths)[users[places]], places), items[places]
    return rest, rest.take(users[places]), items[places]


def _draw_decoys(
    links: Links, by_age: np.ndarray, histories: Histories, rng: np.random.Generator
) -> np.ndarray:
    """Lists × `DECOYS`: items drawn by each history's first guess. A vote that leads nowhere gives -1."""
    shape = len(histories), DECOYS
    up_to_age = by_age[:, 0].cumsum(dtype=float)
    totals = up_to_age[np.minimum(histories.lengths, len(by_age)) - 1]
    ages = np.searchsorted(up_to_age, rng.random(shape) * totals[:, None])
    sources = histories.items[histories.ends[:, None] - 1 - ages]

    up_to_link = np.append(0, links.strengths[:, 0].cumsum(dtype=float))
    low, high = up_to_link[links.starts[sources]], up_to_link[links.starts[sources + 1]]
    chosen = np.searchsorted(up_to_link, low + rng.random(shape) * (high - low), side="right") - 1
    voted = np.append(links.targets, NO_ITEM)[np.where(high > low, chosen, -1)]

    popular = rng.choice(len(links.shares), shape, p=links.shares / links.shares.sum(dtype=float))
    return np.where(rng.random(shape) < BY_POPULARITY, popular, voted)


def _examples(
    links: Links, by_age: np.ndarray, asked: Histories, answers: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the network learns from: each of the `answers` to the `asked` histories, and its decoys.

    Returns:
        The inputs as examples × features, whether each example is an answer, and for each of `answers`
        whether its history already held it. Items that a history holds are no examples.
    """
    candidates = np.column_stack([answers, _draw_decoys(links, by_age, asked, rng)]).astype(np.int32)
    inputs, guesses, seen = gather_evidence(links, by_age, _arrays(asked), candidates)
    kept = ~seen & (candidates != NO_ITEM)
    if len(answers):
        # Only the likeliest items are ever shown, so most of the training goes to them. Answers and decoys
        # are thinned alike, which leaves their odds as they were.
        keep_chances = (guesses / np.quantile(guesses[:, 1:], LIKELY)).clip(KEPT_OF_UNLIKELY, 1)
        kept &= rng.random(guesses.shape) < keep_chances
    return inputs[kept], np.nonzero(kept)[1] == 0, seen[:, 0]


def _train_network(
    examples: np.ndarray, labels: np.ndarray, n_answers: int, rng: np.random.Generator
) -> Network:
    """The network for what `_examples` made of `n_answers` answers. With too few, it corrects nothing."""
    if n_answers < FEWEST_HIDDEN or labels.all() or not labels.any():
        shapes = (N_OF_CANDIDATE, 0), (N_OF_USER, 0), 0, 0, 1
        return Network(*(np.zeros(shape, np.float32) for shape in shapes))

    # An input that hardly varies here is not blown up, as it may well vary in use.
    means, spreads = examples.mean(axis=0, dtype=float), examples.std(axis=0, dtype=float).clip(0.25)
    examples = (examples - means.astype(np.float32)) / spreads.astype(np.float32)

    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier  # slow to import, and serving does not need it

    batch = min(BATCH, len(examples))
    classifier = MLPClassifier(
        (UNITS,),
        alpha=PENALTY * max(PENALTY_GROWS_BELOW / n_answers, 1),
        batch_size=batch,
        n_iter_no_change=MOST_EPOCHS,
        random_state=int(rng.integers(2**31)),
        warm_start=True,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate, steps in SCHEDULE:
            epochs = int(np.clip(round(steps * batch / len(examples)), 1, MOST_EPOCHS))
            classifier.set_params(learning_rate_init=rate, max_iter=epochs).fit(examples, labels)

    weights = classifier.coefs_[0] / spreads[:, None]
    parts = (
        weights[:N_OF_CANDIDATE],
        weights[N_OF_CANDIDATE:],
        classifier.intercepts_[0] - means @ weights,
        classifier.coefs_[1][:, 0],
        classifier.intercepts_[1] + np.log(DECOYS),
    )
    return Network(*(np.ascontiguousarray(part, np.float32) for part in parts))

"""A small network that turns the evidence for a user's candidates into their chances."""

from dataclasses import dataclass

import numpy as np

HIDDEN = 32
STEPS = 1000
BATCH = 128  # users
LEARNING_RATE = 0.02
PRIOR = 20.0  # the L2 penalty on the summed loss: with few examples the judge stays near the plain vote
VOTE_POWER = 2.0


@dataclass(frozen=True, eq=False)
class Judge:
    """logit = VOTE_POWER · log(vote) + one hidden layer on the features' standardised logarithms.

    The vote is the first feature.
    """

    floor: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    inner: np.ndarray
    bias: np.ndarray
    outer: np.ndarray

    def inputs(self, features: np.ndarray) -> np.ndarray:
        inputs = np.log(features + self.floor)
        inputs -= self.mean
        inputs /= self.spread
        return inputs

    def hidden(self, inputs: np.ndarray) -> np.ndarray:
        hidden = inputs @ self.inner
        hidden += self.bias
        return np.maximum(hidden, 0, out=hidden)

    def logits(self, features: np.ndarray) -> np.ndarray:
        return vote_logits(features) + self.hidden(self.inputs(features)) @ self.outer


def vote_logits(features: np.ndarray) -> np.ndarray:
    return VOTE_POWER * np.log(features[:, 0])


def softmax_by_user(logits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The softmax within each run of `sizes` consecutive entries."""
    sizes = sizes[sizes > 0]
    starts = np.cumsum(sizes) - sizes
    odds = np.exp(logits - np.repeat(np.maximum.reduceat(logits, starts), sizes))
    return odds / np.repeat(np.add.reduceat(odds, starts), sizes)


def fit_judge(features: np.ndarray, right: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> Judge:
    """Maximise, by Adam, the chance of the one `right` candidate in each run of `sizes` candidates."""
    floor = 0.02 * features.mean(axis=0) + 1e-12
    logs = np.log(features + floor)
    n_features = features.shape[1]
    judge = Judge(
        floor,
        logs.mean(axis=0, dtype=float).astype(np.float32),
        logs.std(axis=0, dtype=float).astype(np.float32) + 0.1,
        inner=rng.standard_normal((n_features, HIDDEN), np.float32) / n_features**0.5,
        bias=np.zeros(HIDDEN, np.float32),
        outer=np.zeros(HIDDEN, np.float32),
    )
    inputs, votes, starts = judge.inputs(features), vote_logits(features), np.cumsum(sizes) - sizes
    parameters = (judge.inner, judge.bias, judge.outer)
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    batch = min(BATCH, len(sizes))
    steps = min(STEPS, len(sizes))
    for step in range(1, steps + 1):
        users = rng.integers(len(sizes), size=batch)
        runs = sizes[users]
        rows = np.arange(runs.sum()) + np.repeat(starts[users] - np.cumsum(runs) + runs, runs)
        x = inputs.take(rows, axis=0)
        hidden = judge.hidden(x)
        error = (softmax_by_user(votes[rows] + hidden @ judge.outer, runs) - right[rows]) / batch
        back = (hidden > 0) * error[:, None]
        gradients = (x.T @ back * judge.outer, back.sum(axis=0) * judge.outer, error @ hidden)
        rate = LEARNING_RATE * (1 - step / steps) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for parameter, gradient, (first, second) in zip(parameters, gradients, moments, strict=True):
            gradient += PRIOR / len(sizes) * parameter
            first += 0.1 * (gradient - first)
            second += 0.01 * (gradient**2 - second)
            parameter -= rate * first / (np.sqrt(second) + 1e-8)
            parameter[np.abs(parameter) < 1e-12] = 0  # dead units would decay into slow denormal numbers
    return judge

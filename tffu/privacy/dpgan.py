"""A conditional GAN whose discriminator learns by DP-SGD.

Xie et al., "Differentially Private Generative Adversarial Network", 2018, with per-example clipping. Only
the discriminator's gradient on real rows is noised: the generator never sees a row. Neighbours differ
by adding or removing one row. Both networks have one hidden layer, small enough to differentiate by hand.
"""

import dataclasses
import math

import numpy as np
from scipy.special import expit

from tffu.privacy.additive import draw, rows_to_release
from tffu.privacy.curator import Curator
from tffu.privacy.table import Context, Release, Table

# Chosen on Adult's reserved rows.
STEPS, WARM_UP, REAL_BATCH, FAKE_BATCH = 150, 60, 1500, 256
LATENT, MAKER_UNITS, JUDGE_UNITS = 16, 64, 32
MAKER_RATE, JUDGE_RATE = 0.006, 0.04
CLASS_SHARE = 0.02


@dataclasses.dataclass
class Perceptron:
    """A ReLU network, trained by Adam. Its bias is a last input that is always 1."""

    layers: list[np.ndarray]
    rate: float

    def __post_init__(self) -> None:
        self._moments = [np.zeros((2, *layer.shape), np.float32) for layer in self.layers]
        self._steps = 0

    @classmethod
    def fresh(cls, sizes: tuple[int, int, int], rate: float, random: np.random.Generator) -> "Perceptron":
        return cls(
            [random.standard_normal(s, np.float32) / s[0] ** 0.5 for s in (sizes[:2], sizes[1:])], rate
        )

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        hidden = np.maximum(x @ self.layers[0], 0)
        return hidden, hidden @ self.layers[1]

    def back(self, hidden: np.ndarray, error: np.ndarray) -> np.ndarray:
        return (error @ self.layers[1].T) * (hidden > 0)

    def descend(self, gradients: list[np.ndarray]) -> None:
        self._steps += 1
        for layer, (mean, square), gradient in zip(self.layers, self._moments, gradients):
            mean += 0.5 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layer -= self.rate * mean / (np.sqrt(square / (1 - 0.99**self._steps)) + 1e-8)


def clipped_gradient(judge: Perceptron, x: np.ndarray, labels: np.ndarray, real: bool) -> list[np.ndarray]:
    """The sum of the rows' gradients, each cut to norm 1 at most. There is an output for each class."""
    hidden, scores = judge(x)
    error = (expit(scores) - real) * np.eye(scores.shape[1], dtype=np.float32)[labels]
    inner = judge.back(hidden, error)
    squares = [np.einsum("ij,ij->i", part, part) for part in (x, inner, hidden, error)]
    factor = 1 / np.maximum(np.sqrt(squares[0] * squares[1] + squares[2] * squares[3]), 1)[:, None]
    return [x.T @ (inner * factor), hidden.T @ (error * factor)]


def dpgan(table: Table, curator: Curator, context: Context) -> Release:
    levels, classes, random = table.schema.levels, len(table.schema.classes), curator.random
    starts, width = np.cumsum(levels) - levels, levels.sum()
    totals = curator.measure("class counts", np.bincount(table.labels, minlength=classes), 1, CLASS_SHARE)
    totals = np.maximum(totals, 5)
    rate = min(1.0, float(f"{REAL_BATCH / totals.sum():.1g}"))  # rounded, so that clients share a calibration
    multiplier = curator.spend_on_steps("discriminator", rate, STEPS)
    judge = Perceptron.fresh((width + 1, JUDGE_UNITS, classes), JUDGE_RATE, random)
    maker = Perceptron.fresh((LATENT + classes + 1, MAKER_UNITS, width), MAKER_RATE, random)

    def one_hot(codes: np.ndarray) -> np.ndarray:
        x = np.zeros((len(codes), width + 1), np.float32)
        np.put_along_axis(x, codes + starts, 1, axis=1)
        x[:, -1] = 1
        return x

    def per_column(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts, axis=1), levels, axis=1)

    def make(rows: int) -> tuple[np.ndarray, ...]:
        labels = random.choice(classes, rows, p=totals / totals.sum())
        noise = random.standard_normal((rows, LATENT))
        source = np.hstack([noise, 3 * np.eye(classes)[labels], np.ones((rows, 1))], dtype=np.float32)
        hidden, logits = maker(source)
        odds = np.exp(np.clip(logits, -30, 30))
        chances = odds / per_column(odds)
        codes = np.column_stack([draw(part, random) for part in np.split(chances, starts[1:], axis=1)])
        return source, hidden, chances, codes, labels

    # The two networks circle each other, so rows are drawn from all the later generators, not the last.
    rows, made = rows_to_release(totals, curator.deviation(1, CLASS_SHARE)), []
    for step, batch in enumerate(curator.entropy.poisson_batches(len(table), rate, STEPS)):
        source, made_hidden, chances, codes, labels = make(FAKE_BATCH)
        fake = one_hot(codes)
        real = clipped_gradient(judge, one_hot(table.codes[batch]), table.labels[batch], real=True)
        real = [
            (part + multiplier * curator.entropy.normal(*part.shape)) / (rate * totals.sum()) for part in real
        ]
        judge.descend([a + b / len(fake) for a, b in zip(real, clipped_gradient(judge, fake, labels, False))])

        hidden, scores = judge(fake)
        error = (expit(scores) - 1) * np.eye(classes, dtype=np.float32)[labels] / len(fake)
        pull = judge.back(hidden, error) @ judge.layers[0][:-1].T  # passed straight through the sampling
        pull = chances * (pull - per_column(chances * pull))
        maker.descend([source.T @ maker.back(made_hidden, pull), made_hidden.T @ pull])
        if step >= WARM_UP:
            made.append(make(math.ceil(rows / (STEPS - WARM_UP)))[-2:])

    chosen = random.permutation(sum(len(labels) for _, labels in made))[:rows]
    codes, labels = (np.concatenate(part)[chosen] for part in zip(*made))
    return Release(Table.from_codes(codes, labels, table.schema))

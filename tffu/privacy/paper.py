"""The paper's own mechanism, as published. It has NO differential-privacy guarantee.

"Study on Evaluation Method of Task-Specific Adaptive Differential Privacy Mechanism in Federated Learning
Environment", section 3.1. Steps 1 to 4 are here; steps 5 to 9 are FedAvg on what they release. Its ε is a
noise dial: each of a row's cells spends it anew, and labels, importances and scaling get no noise at all.
"""

import dataclasses

import numpy as np

from tffu.data import Column, Encoder


def as_numbers(fitted: Encoder, features: object) -> tuple[Encoder, np.ndarray]:
    """An encoder that reads each column as one unscaled number, as in the paper, and the rows under it."""
    columns = [Column(c.name, categories=c.categories, ordinal=c.is_text) for c in fitted.columns]
    encoder = dataclasses.replace(fitted, columns=tuple(columns), origin="schema")
    return encoder, encoder.transform(features).astype(float)


def standardising(encoder: Encoder, values: np.ndarray) -> Encoder:
    """The encoder that gives `values` mean 0 and deviation 1."""
    moments = zip(encoder.columns, values.mean(axis=0).tolist(), values.std(axis=0).tolist())
    columns = [
        dataclasses.replace(column, center=mean, scale=spread or 1.0) for column, mean, spread in moments
    ]
    return dataclasses.replace(encoder, columns=tuple(columns))


def noise_scales(values: np.ndarray, importances: np.ndarray, epsilon: float, units: str) -> np.ndarray:
    """Equations 3 and 4: (1 − importance)/ε of each column's unit. Zero importances give plain Laplace."""
    unit = {"raw": 1.0, "standardised": values.std(axis=0), "unit-range": np.ptp(values, axis=0)}[units]
    return unit * (1 - importances) / epsilon


def add_noise(values: np.ndarray, scales: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return values + random.laplace(size=values.shape) * scales


def feature_epsilon(values: np.ndarray, scales: np.ndarray) -> float:
    """What that noise truly costs a row's features, were the scales public."""
    ranges = np.ptp(values, axis=0)
    varying = ranges > 0
    return float(np.sum(ranges[varying] / scales[varying])) if scales[varying].all() else np.inf

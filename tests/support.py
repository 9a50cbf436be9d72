"""Small simulated data shared by the tests."""

import numpy as np
import pandas as pd


def table(rows=600, clients=4, seed=0):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(generator.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    frame["colour"] = generator.choice(["red", "green", "blue"], rows)
    frame["label"] = np.where(frame["a"] + frame["b"] + (frame["colour"] == "red") > 0.3, "yes", "no")
    shares = np.arange(1, clients + 1)
    frame["client"] = generator.choice([f"site{n}" for n in range(clients)], rows, p=shares / shares.sum())
    return frame


def waves(rows=240, length=24, classes=3, seed=0):
    """Windows whose class is their frequency."""
    generator = np.random.default_rng(seed)
    y = generator.integers(classes, size=rows)
    phase = np.arange(length)[None, :, None] * (1 + y[:, None, None]) * 0.4 + np.array([0, 1.5])
    return (np.sin(phase) + 0.2 * generator.normal(size=phase.shape)).astype(np.float32), y


def gap(first, second):
    return max(float(np.abs(np.asarray(a) - np.asarray(b)).max()) for a, b in zip(first, second, strict=True))

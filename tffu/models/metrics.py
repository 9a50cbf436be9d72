"""How well probabilities predict labels."""

import numpy as np


def auc(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The area under the ROC curve, ties counting half. None unless both kinds of row are present."""
    positives, negatives = int(positive.sum()), int((~positive).sum())
    if not positives or not negatives:
        return None
    _, group, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - (sizes - 1) / 2)[group]
    return float((ranks[positive].sum() - positives * (positives + 1) / 2) / (positives * negatives))


def accuracy(probabilities: np.ndarray, y: np.ndarray) -> float | None:
    return float(np.mean(probabilities.argmax(axis=1) == y)) if len(y) else None


def true_class(probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's probability of its own class: 0 where the model lacks the class (`y` is -1)."""
    return np.where(y >= 0, probabilities[np.arange(len(y)), y], 0.0)


def macro_f1(probabilities: np.ndarray, y: np.ndarray) -> float:
    """Over the classes that occur or are predicted."""
    size = probabilities.shape[1] + 1
    predicted, actual = probabilities.argmax(axis=1) + 1, y + 1
    hits = np.bincount(actual[predicted == actual], minlength=size)
    either = np.bincount(predicted, minlength=size) + np.bincount(actual, minlength=size)
    return float(np.mean(2 * hits[either > 0] / either[either > 0]))


def scores(probabilities: np.ndarray, y: np.ndarray) -> dict[str, float | None]:
    """Accuracy, macro F1, loss and, for two classes, AUC. Each is None where there are no rows."""
    if not len(y):
        return dict.fromkeys(("accuracy", "macro_f1", "auc", "loss"))
    return {
        "accuracy": accuracy(probabilities, y),
        "macro_f1": macro_f1(probabilities, y),
        "auc": auc(probabilities[:, 1], y == 1) if probabilities.shape[1] == 2 else None,
        "loss": float(-np.mean(np.log(np.maximum(true_class(probabilities, y), 1e-12)))),
    }

"""Column importances from shap, lime or eli5, behind one interface."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tffu.errors import InputError, unknown
from tffu.privacy.additive import Additive

Predict = Callable[[np.ndarray], np.ndarray]  # rows × columns -> rows × classes of logits
MOST_COLUMNS = 500
_GLOBAL_SEED = threading.Lock()


class Job(NamedTuple):
    predict: Predict
    rows: np.ndarray  # shuffled, so any leading part is a fair sample
    labels: np.ndarray
    categorical: Sequence[int]
    seed: int


def explain(
    explainer: str | Callable[[Job], np.ndarray],
    predict: Predict,
    rows: np.ndarray,
    labels: np.ndarray,
    categorical: Sequence[int] = (),
    seed: int = 0,
) -> np.ndarray:
    """An importance for each column of `rows`: none negative, summing to 1.

    `rows` holds the original columns, a category as its position, and `predict` does the one-hot
    encoding. So a one-hot group is one column, and no explainer ever makes up an impossible row.
    """
    if isinstance(explainer, str):
        if explainer not in _EXPLAINERS:
            raise unknown("explainer", explainer, _EXPLAINERS)
        explainer = _EXPLAINERS[explainer]
    if rows.shape[1] > MOST_COLUMNS:
        raise InputError(f"Importances are found for {MOST_COLUMNS} columns at most. --ignore some.")
    if rows.shape[1] == 1:
        return np.ones(1)
    sample = np.random.default_rng(seed).permutation(len(rows))[:2000]
    job = Job(predict, rows[sample].astype(float), labels[sample], categorical, seed)
    scores = np.maximum(np.nan_to_num(explainer(job)), 0)
    return scores / scores.sum() if scores.any() else np.full(len(scores), 1 / len(scores))


def _shap(job: Job) -> np.ndarray:
    """The mean size of each column's Shapley value in the logits (Lundberg and Lee, 2017)."""
    rows = job.rows[:100]
    if isinstance(job.predict, Additive):  # its terms are its Shapley values, so nothing need be sampled
        values = _contrasts(job.predict.terms(rows))
    else:
        values = _kernel_shap(job, rows)
    # A background shifts each column's values by a constant, which centring takes away.
    return np.abs(np.atleast_3d(values - values.mean(axis=0))).mean(axis=(0, 2))


def _kernel_shap(job: Job, rows: np.ndarray) -> np.ndarray:
    import shap

    explainer = shap.KernelExplainer(lambda rows: _contrasts(job.predict(rows)), job.rows[-8:])
    with _global_seed(job.seed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Linear regression equation is singular")
        return explainer.shap_values(rows, nsamples=4 * rows.shape[1], l1_reg=False, silent=True)


def _contrasts(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.mean(axis=-1, keepdims=True)
    return logits[..., 1:] if logits.shape[-1] == 2 else logits


def _lime(job: Job) -> np.ndarray:
    """The mean size of each column's weight in local linear models (Ribeiro et al., 2016)."""
    from lime.lime_tabular import LimeTabularExplainer
    from scipy.special import softmax

    explainer = LimeTabularExplainer(
        job.rows,
        categorical_features=list(job.categorical),
        discretize_continuous=False,
        feature_selection="none",
        random_state=job.seed,
    )
    scores = np.zeros(job.rows.shape[1])
    for row in job.rows[:40]:
        found = explainer.explain_instance(
            row, lambda rows: softmax(job.predict(rows), axis=1), top_labels=1, num_samples=500
        )
        columns, weights = zip(*next(iter(found.as_map().values())))
        scores[list(columns)] += np.abs(weights)
    return scores


def _eli5(job: Job) -> np.ndarray:
    """How much the log-likelihood falls when each column is shuffled (Breiman, 2001)."""
    from eli5.permutation_importance import get_score_importances
    from scipy.special import log_softmax

    def score(rows: np.ndarray, labels: np.ndarray) -> float:
        return log_softmax(job.predict(rows), axis=1)[np.arange(len(rows)), labels].mean()

    return np.mean(get_score_importances(score, job.rows, job.labels, 3, random_state=job.seed)[1], axis=0)


@contextlib.contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    """KernelExplainer draws from NumPy's global generator: seed it, and give the host its state back."""
    with _GLOBAL_SEED:
        state = np.random.get_state()
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(state)


_EXPLAINERS = {"shap": _shap, "lime": _lime, "eli5": _eli5}

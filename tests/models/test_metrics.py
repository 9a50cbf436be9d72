import numpy as np
import pytest
from sklearn import metrics as reference

from tffu.models import metrics


@pytest.mark.parametrize("classes", [2, 4])
def test_scores_equal_scikit_learns(classes):
    generator = np.random.default_rng(classes)
    probabilities = generator.dirichlet(np.ones(classes), 20)[generator.integers(20, size=200)]  # with ties
    y = generator.integers(classes, size=200)
    found, predicted = metrics.scores(probabilities, y), probabilities.argmax(1)
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(y, predicted))
    assert found["macro_f1"] == pytest.approx(reference.f1_score(y, predicted, average="macro"))
    assert found["loss"] == pytest.approx(reference.log_loss(y, probabilities))
    expected = pytest.approx(reference.roc_auc_score(y, probabilities[:, 1])) if classes == 2 else None
    assert found["auc"] == expected


def test_a_class_that_the_model_lacks_counts_as_wrong():
    assert metrics.scores(np.array([[0.1, 0.9], [0.2, 0.8]]), np.array([1, -1]))["accuracy"] == 0.5

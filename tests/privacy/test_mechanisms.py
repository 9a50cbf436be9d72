"""Each mechanism on neighbouring tables: replayed, and audited by an attacker."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tffu.errors import InputError
from tffu.privacy import (
    Budget,
    Context,
    Curator,
    Release,
    Table,
    dpgan,
    empirical_epsilon,
    explain,
    read_schema,
    replay,
)
from tffu.privacy.adaptive import adaptive, uniform
from tffu.privacy.additive import Additive
from tffu.privacy.discovery import learn_schema
from tffu.privacy.laplace import laplace
from tffu.privacy.noise import Entropy
from tffu.privacy.sampled import sampled

GAUSSIAN, PURE = Budget(1, 1e-5), Budget(1)
QUICK = Context(explainer=lambda job: job.predict(job.rows[: job.rows.shape[1]]).std(axis=1) + 0.1)


def random_table(seed, rows, width, classes):
    columns = {f"c{at}": {"categories": list("abc")} for at in range(width)}
    schema = read_schema({"classes": list(range(classes)), "columns": columns})
    random = np.random.default_rng(seed)
    codes = random.integers(3, size=(rows, width))
    return Table.from_codes(codes, (codes[:, 0] + (random.random(rows) < 0.2)) % classes, schema)


@pytest.mark.parametrize("mechanism", [adaptive, uniform])
@pytest.mark.parametrize("budget", [GAUSSIAN, PURE, Budget(50, 1e-5)])
@pytest.mark.parametrize(("width", "classes"), [(3, 2), (3, 4), (30, 2)])
def test_removing_a_row_moves_each_query_by_its_sensitivity_at_most(mechanism, budget, width, classes):
    for seed in range(3):
        table = random_table(seed, 60, width, classes)
        found = replay(mechanism, table, table.take(slice(1, None)), budget, QUICK, seed)
        assert found.sound
        assert found.spent == pytest.approx(1)
        assert any(distance > 0 for name, distance, _ in found.moved if name.startswith("residuals"))


def test_the_real_explainer_sees_only_what_has_been_released(table):
    assert replay(adaptive, table(200), table(200).take(slice(1, None)), GAUSSIAN).sound


@pytest.mark.parametrize("mechanism", [laplace, sampled])
@pytest.mark.parametrize("epsilon", [1, 10])
def test_replacing_a_row_moves_the_per_record_queries_within_their_bounds(mechanism, epsilon, table):
    one = table(50)
    values, labels = one.values.copy(), one.labels.copy()
    one.values[0], values[0], labels[0] = (0, 0, 30), (10, 2, 50), 1 - labels[0]
    found = replay(mechanism, one, Table(one.schema, values, labels), Budget(epsilon), QUICK)
    assert found.sound
    assert found.spent == pytest.approx(1)


def test_replay_catches_a_false_sensitivity_and_a_look_at_raw_rows(table):
    def understated(table, curator, context):
        curator.measure("sum", 5 * np.array([len(table)]), 1, 1)
        return Release(table.take(slice(-1, None)))

    def peeking(table, curator, context):
        return dataclasses.replace(uniform(table, curator, context), importances=table.values.mean(axis=0))

    pair = table(30), table(30).take(slice(1, None))
    assert replay(understated, *pair, PURE).moved == [("sum", 5, 1)]
    assert not replay(understated, *pair, PURE).sound
    assert not replay(peeking, *pair, PURE).same_release


def tiny_pair(mechanism):
    schema = read_schema({"classes": [0, 1], "columns": {"x": {"bounds": [0, 1], "bins": 2}}})
    one = Table(schema, np.array([[0.0], [0], [0], [1]]), np.array([0, 0, 0, 1]))
    return one, one.take(slice(3)) if mechanism is adaptive else Table(
        schema, np.zeros((4, 1)), np.zeros(4, int)
    )


@pytest.mark.parametrize(
    ("mechanism", "budget"), [(adaptive, GAUSSIAN), (adaptive, PURE), (laplace, PURE), (sampled, PURE)]
)
def test_the_audit_stays_under_epsilon_yet_catches_a_tenth_of_the_noise(mechanism, budget):
    def tenfold(table, curator, context):
        curator.budget = budget._replace(epsilon=14.4 if budget.delta else 10)  # μ, or ε, times ten
        return mechanism(table, curator, context)

    pair = tiny_pair(mechanism)
    assert empirical_epsilon(mechanism, *pair, budget, trials=200, seed=0) < budget.epsilon
    assert empirical_epsilon(tenfold, *pair, budget, trials=200, seed=0) > budget.epsilon


def test_the_audit_comes_close_to_a_known_epsilon():
    def coin(table, curator, context):
        return Release(
            Table(table.schema, table.values[:1], curator.randomise("label", table.labels[3:], 2, 1))
        )

    assert 0.7 < empirical_epsilon(coin, *tiny_pair(coin), PURE, trials=1500, seed=0) <= 1


def test_the_gans_clipping_matches_gradients_by_finite_differences():
    random = np.random.default_rng(0)
    judge = dpgan.Perceptron([random.normal(size=(4, 3)), random.normal(size=(3, 2))], 0.1)
    x, labels = random.normal(size=(6, 4)) * np.geomspace(0.05, 5, 6)[:, None], random.integers(2, size=6)

    def losses():
        return np.logaddexp(0, -judge(x)[1][np.arange(6), labels])

    slopes = []
    for layer in judge.layers:
        for place in np.ndindex(layer.shape):
            before = losses()
            layer[place] += 1e-7
            slopes.append((losses() - before) / 1e-7)
    norms = np.linalg.norm(slopes, axis=0)
    assert norms.min() < 1 < norms.max()
    found = np.concatenate([part.ravel() for part in dpgan.clipped_gradient(judge, x, labels, real=True)])
    np.testing.assert_allclose(found, (slopes / np.maximum(norms, 1)).sum(axis=1), atol=1e-4)


def test_the_gan_noises_every_step_as_calibrated_and_learns(table, monkeypatch):
    steps, rows = [], table(1000)
    descend = dpgan.Perceptron.descend
    curator = Curator(Budget(5, 1e-5), Entropy(0))
    released = dpgan.dpgan(rows, curator, Context()).table
    assert curator.spent == pytest.approx(1)
    assert np.corrcoef(released.values[:, 0], released.labels)[0, 1] > 0.5

    monkeypatch.setattr(
        dpgan, "clipped_gradient", lambda judge, *_, **__: [0 * part for part in judge.layers]
    )
    monkeypatch.setattr(dpgan.Perceptron, "descend", lambda self, parts: (steps.append(parts[0]), descend)[1])
    curator = Curator(GAUSSIAN, Entropy(0))
    dpgan.dpgan(rows, curator, Context())
    expected_rows = curator.queries[0].answer.sum()  # every row is in every batch of so small a table
    deviation = dpgan.STEPS**0.5 / (0.26805 * (1 - dpgan.CLASS_SHARE) ** 0.5)
    assert stats.kstest(np.ravel(steps[::2]) * expected_rows, stats.norm(scale=deviation).cdf).pvalue > 0.001


def test_adaptive_learns_more_than_two_classes():
    released = adaptive(random_table(0, 3000, 3, 3), Curator(GAUSSIAN, Entropy(0)), Context())
    assert np.mean(released.table.labels == released.table.codes[:, 0]) > 0.7
    assert released.importances.argmax() == 0


def test_the_debiased_estimator_recovers_the_link_that_the_noise_hides(table):
    rows = table(20000)
    released = sampled(rows, Curator(Budget(4), Entropy(0)), Context())
    shares = [pd.Series(t.labels).groupby(t.codes[:, 0]).mean() for t in (rows, released.table)]
    np.testing.assert_allclose(*shares, atol=0.12)
    assert released.importances.argmax() == 0


@pytest.mark.parametrize("name", ["shap", "lime", "eli5"])
def test_explainers_rank_columns_repeatably_in_batched_calls(name):
    random, sizes = np.random.default_rng(0), []
    rows = np.column_stack([random.normal(size=(400, 2)), random.integers(3, size=400)])

    def predict(rows):
        sizes.append(len(rows))
        assert set(rows[:, 2]) <= {0, 1, 2}
        return np.column_stack([0 * rows[:, 0], 3 * rows[:, 0] + 2 * (rows[:, 2] == 1)])

    labels = predict(rows).argmax(axis=1)
    np.random.seed(5)
    found = explain(name, predict, rows, labels, [2], seed=1)
    assert np.random.random() == np.random.RandomState(5).random()
    assert found.sum() == pytest.approx(1)
    assert found[0] > found[2] > found[1] + 0.02
    assert np.mean(sizes) > 20
    np.testing.assert_array_equal(found, explain(name, predict, rows, labels, [2], seed=1))


@pytest.mark.parametrize(("columns", "classes"), [(2, 2), (14, 2), (6, 4)])
def test_an_additive_models_importances_are_those_of_kernel_shap(columns, classes):
    random = np.random.default_rng(columns)
    model = Additive(random.normal(size=classes), list(random.normal(size=(columns, 5, classes))))
    rows, labels = random.integers(5, size=(300, columns)), random.integers(classes, size=300)
    as_black_box = explain("shap", lambda rows: model(rows), rows, labels, range(columns))
    np.testing.assert_allclose(explain("shap", model, rows, labels, range(columns)), as_black_box, atol=1e-8)


def test_a_learned_schema_finds_common_values_and_hides_lone_ones(patients):
    frame = patients(6000).assign(year=np.random.default_rng(0).integers(1990, 2020, 6000))
    frame.loc[0, ["ward", "dose", "label"]] = "lone", 123456.0, "rare"
    frame.loc[1000:2500, "shoe"] = np.nan
    schema = learn_schema(frame.drop(columns="label"), frame["label"], Budget(1, 1e-5), Entropy(0))
    dose, ward, shoe, year = schema.columns
    assert (schema.classes, ward.categories) == (("no", "yes"), ("a", "b", "c", "?"))
    assert dose.bounds[1] <= 16 and shoe.missing and not dose.missing
    assert len(year.edges) >= 4 and min(year.edges) > 1990 and max(year.edges) < 2020
    assert read_schema(schema.to_json()) == schema


@pytest.mark.parametrize(
    "column",
    [
        *({"bounds": [1, 0]}, {"bounds": [0, 1], "edges": [2]}, {"bound": [0, 1]}, {"bounds": [0, 1e999]}),
        *({}, 3, {"bounds": [0, 1], "bins": 10**9}, {"categories": "abc"}),
    ],
)
def test_a_bad_schema_is_refused(column):
    with pytest.raises(InputError):
        read_schema({"classes": [0, 1], "columns": {"x": column}})

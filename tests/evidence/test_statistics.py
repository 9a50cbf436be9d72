import statistics

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import roc_auc_score
from support import table

import tffu
from tffu.data import Role, federate
from tffu.evidence import distance, lira, membership, paper_attack, resampling
from tffu.evidence.verdict import Check, decide


def test_divergence_agrees_with_scipy():
    one, other = np.random.default_rng(0).dirichlet([0.3] * 5, (2, 50))
    assert distance.jensen_shannon(one, other) == pytest.approx(jensenshannon(one, other, 2, axis=1) ** 2)
    assert distance.jensen_shannon(np.eye(2), np.eye(2)[[1, 1]]).tolist() == [1, 0]


def test_share_closed_by_hand():
    a, b, c = np.eye(3)
    retrained = [np.array([a, a, a, a]), np.array([a, a, a, b])]  # a spread of 1/4
    original, halfway = np.array([c, c, c, c]), np.array([a, c, c, c])
    assert distance.spread(retrained).mean() == 0.25
    assert distance.share_closed(halfway, original, retrained) == pytest.approx(1 / 3)
    assert distance.share_closed(halfway, retrained[0], retrained) is None


@pytest.mark.parametrize("seed", range(5))
def test_weighted_auc_agrees_with_scikit_learn(seed):
    generator = np.random.default_rng(seed)
    scores, member, weights = (
        generator.integers(9, size=60),
        generator.random(60) < 0.4,
        generator.random((3, 60)),
    )
    expected = [roc_auc_score(member, scores, sample_weight=weight) for weight in weights]
    assert membership.auc(scores, member, weights) == pytest.approx(expected)


def test_true_positive_rate_allows_one_false_positive_in_a_hundred():
    member = np.arange(204) < 4
    lineup = membership.Lineup(np.arange(204), member, np.where(member, 1 / 4, 1 / 200), "class")
    scores = np.concatenate([[500, 197.5, 197, 3], np.arange(200)])
    assert membership.true_positive_rate(scores, lineup) == 0.5
    assert (
        membership.true_positive_rate(scores[:50], membership.Lineup(*(a[:50] for a in lineup[:3]), ""))
        is None
    )


def test_an_attack_that_knows_only_client_and_class_scores_chance():
    federation = federate(tffu.load(table(2000), label="label", client="client"))
    train = federation.rows()
    members = train[
        (federation.client[train] == 1) | ((federation.client[train] == 2) & (federation.y[train] == 0))
    ]
    lessons, lineup = paper_attack.lineups(federation, members)
    scores = (federation.client * 2 + federation.y)[lineup.rows]
    assert lineup.matched_by == "client and class"
    assert membership.auc(scores, lineup.member, lineup.weight) == pytest.approx(0.5)
    assert set(federation.role[lineup.rows[~lineup.member]]) == {Role.TEST}
    assert set(federation.role[lessons.rows[~lessons.member]]) == {Role.RESERVED}


@pytest.mark.parametrize("shadows", [2, 8])
def test_shadows_see_through_rows_that_are_merely_easy(shadows):
    generator = np.random.default_rng(0)
    ease, member = 10 * generator.normal(size=4000), np.arange(4000) < 2000
    inside = np.tile([half := generator.random(4000) < 0.5, ~half], (shadows // 2, 1))
    known = ease + 3 * inside + generator.normal(size=inside.shape)
    for lead, expected in ((3, 0.96), (0, 0.5)):
        confidence = ease + lead * member + generator.normal(size=4000)
        assert roc_auc_score(member, confidence) < 0.6
        assert roc_auc_score(member, lira.online_scores(confidence, known, inside)) == pytest.approx(
            expected, abs=0.03
        )


def test_retrained_models_see_through_rows_that_are_merely_easy():
    generator = np.random.default_rng(0)
    ease, member = 10 * generator.normal(size=4000), np.arange(4000) < 2000
    outside = ease + generator.normal(size=(3, 4000))
    for lead in (2, 0):
        confidence = ease + lead * member + generator.normal(size=4000)
        expected = statistics.NormalDist().cdf(lead / np.sqrt(2 * (1 + 1 / 3)))
        found = roc_auc_score(member, lira.offline_scores(confidence, outside))
        assert found == pytest.approx(expected, abs=0.02)


def test_a_pair_of_shadows_splits_the_rows():
    federation = federate(tffu.load("watch"))
    first, second, third = (set(lira.shadow_federation(federation, number).rows()) for number in range(3))
    assert not first & second and first != third
    assert first | second == set(np.flatnonzero(federation.role <= Role.TEST))


def test_intervals_cover_the_mean_when_windows_of_a_segment_are_alike():
    generator, segments = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    covered = []
    for _ in range(100):
        values = generator.normal(size=30)[segments] + 0.1 * generator.normal(size=600)
        low, high = resampling.interval(resampling.resampled_means(values, segments))
        covered.append(low < 0 < high)
    assert 0.8 <= np.mean(covered) <= 0.97


def test_a_lone_segment_is_cut_into_stretches():
    dataset = tffu.load("watch")
    segments = dataset.rows["segment"].to_numpy()
    assert resampling.groups_of(dataset, np.flatnonzero(segments < 9)).max() == 8
    groups = resampling.groups_of(dataset, np.flatnonzero(segments == 0))
    assert groups.max() == 9 and (np.diff(groups) >= 0).all()


def check(low, high, name="distance"):
    return Check(name, (low + high) / 2, low, high, 0.1, 0.05, "not-forgotten", "over-forgotten")


@pytest.mark.parametrize(
    ("unlearned", "original", "expected"),
    [
        ((-0.05, 0.05), (0.5, 0.6), "forgotten"),
        ((-0.3, 0.3), (0.5, 0.6), "inconclusive"),  # no significant difference is not enough
        ((0.11, 0.14), (0.5, 0.6), "inconclusive"),  # a seed could account for it
        ((0.0, 0.5), (0.5, 0.6), "inconclusive"),  # large, but perhaps not real
        ((0.2, 0.3), (0.5, 0.6), "not-forgotten"),
        ((-0.3, -0.2), (0.5, 0.6), "over-forgotten"),
        ((-0.05, 0.05), (0.0, 0.3), "inconclusive"),
        ((-0.3, -0.2), (0.0, 0.05), "over-forgotten"),
    ],
)
def test_verdicts(unlearned, original, expected):
    assert decide([check(*unlearned)], [check(*original)])[0] == expected


@pytest.mark.parametrize(
    ("ends", "expected"), [((-0.2, 0.05), "forgotten"), ((-0.4, -0.2), "over-forgotten")]
)
def test_harm_to_the_requesters_is_named_or_fails(ends, expected):
    verdict, reason = decide([check(0, 0.05), check(*ends, "requester_accuracy")], [check(0.5, 0.6)])
    assert verdict == expected and "clients who asked" in reason


def test_the_original_itself_is_never_called_forgotten():
    for ends in np.sort(np.random.default_rng(0).normal(0, 0.15, (500, 2, 2))):
        checks = [check(*ends[0]), check(*ends[1], name="lira_auc")]
        assert decide(checks, checks)[0] != "forgotten"

"""Measuring the original, the unlearned and the retrained models on one case."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tffu.data import Federation, Role
from tffu.data.backdoor import backdoored_rows, probe
from tffu.evidence import distance, lira, membership, paper_attack, resampling, verdict
from tffu.evidence.case import Case
from tffu.evidence.verdict import NOT_FORGOTTEN, OVER_FORGOTTEN, Check
from tffu.models import metrics
from tffu.models.model import Model

# Every array of figures has one entry for each model, in this order.
ORIGINAL, UNLEARNED, RETRAINED = 0, 1, slice(2, None)
_ALWAYS = ("test_accuracy", "forget_accuracy", "retain_accuracy", "mia_accuracy", "distance")
_MEANINGS = {
    "forget_accuracy": (NOT_FORGOTTEN, OVER_FORGOTTEN),
    "backdoor_success": (NOT_FORGOTTEN, None),
    "test_accuracy": (None, OVER_FORGOTTEN),
    "requester_accuracy": (None, OVER_FORGOTTEN),
    "lira_auc": (NOT_FORGOTTEN, OVER_FORGOTTEN),
}


class Measure(NamedTuple):
    values: np.ndarray
    resampled: np.ndarray | None = None  # [models, draws]


class Seen(NamedTuple):
    """The models' probabilities on some rows."""

    federation: Federation
    rows: np.ndarray
    probabilities: np.ndarray  # [models, rows, classes]

    @property
    def y(self) -> np.ndarray:
        return self.federation.y[self.rows]

    @property
    def hits(self) -> np.ndarray:
        return self.probabilities.argmax(axis=-1) == self.y

    @property
    def confidences(self) -> np.ndarray:
        return np.array([membership.confidence(own, self.y) for own in self.probabilities])

    def mean(self, values: np.ndarray) -> Measure:
        groups = resampling.groups_of(self.federation.dataset, self.rows)
        resampled = [resampling.resampled_means(own, groups) for own in values]
        return Measure(values.mean(axis=1), np.array(resampled))


def _seen(models: Sequence[Model], federation: Federation, rows: np.ndarray) -> Seen:
    return Seen(federation, rows, np.array([model.on(federation, rows) for model in models]))


def examine(
    case: Case,
    original: Model,
    unlearned: Model,
    retrained: Sequence[Model],
    shadows: Sequence[lira.Shadow] = (),
) -> dict[str, Any]:
    """The verdict and every figure behind it, from models in hand. Nothing is trained or saved."""
    models, frame = [original, unlearned, *retrained], case.before
    test = _seen(models, frame, case.after.rows(Role.TEST))
    affected = _seen(models, frame, case.affected)
    accuracies = {"test_accuracy": test, "retain_accuracy": _seen(models, frame, case.after.rows())}
    if len(case.forgotten):
        accuracies["forget_accuracy"] = affected
        theirs = np.isin(frame.client[test.rows], frame.client[case.forgotten])
        if not theirs.all():  # harm to one client would vanish in everyone's mean
            accuracies["requester_accuracy"] = Seen(frame, test.rows[theirs], test.probabilities[:, theirs])
    if case.backdoor is not None:
        triggered = probe(case.after.with_encoder(frame.encoder), case.backdoor)
        accuracies["backdoor_success"] = _seen(models, triggered, triggered.rows(Role.TEST))
    measures = {name: seen.mean(seen.hits) for name, seen in accuracies.items() if len(seen.rows)}
    attacks, lineup = _attacks(case, models, shadows) if len(case.forgotten) else ({}, None)
    measures |= attacks

    checks: list[list[Check]] = [[], []]
    closed = None
    if len(affected.rows):
        measures["distance"], nearness = _distances(affected)
        checks = [[check] for check in nearness]
        own = affected.probabilities
        closed = distance.share_closed(own[UNLEARNED], own[ORIGINAL], list(own[RETRAINED]))
    judged = [name for name in _MEANINGS if name in measures]
    if case.backdoor is not None and len(backdoored_rows(case.after, case.backdoor)):
        judged = [name for name in judged if name != "backdoor_success"]  # retraining learns it too
    for at in (ORIGINAL, UNLEARNED):
        checks[at] += [_check(name, measures[name], at) for name in judged]
    decision, reason = verdict.decide(checks[UNLEARNED], checks[ORIGINAL])
    return {
        "verdict": decision,
        "reason": reason,
        "told_apart": bool(verdict.traces(checks[ORIGINAL])),
        "share_closed": closed,
        "original": _figures(measures, slice(0, 1)),
        "unlearned": _figures(measures, slice(1, 2)),
        "retrained": _figures(measures, RETRAINED),
        "retrained_deviation": {name: _deviation(own.values[RETRAINED]) for name, own in measures.items()},
        "checks": [check.summary() for check in checks[UNLEARNED]],
        "original_checks": [check.summary() for check in checks[ORIGINAL]],
        "attack_rows": lineup,
        "clients": _by_client(test),
    }


def _deviation(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else 0.0


def _figures(measures: Mapping[str, Measure], which: slice) -> dict[str, Any]:
    figures: dict[str, Any] = dict.fromkeys(_ALWAYS)
    figures |= {name: float(measure.values[which].mean()) for name, measure in measures.items()}
    if "lira_auc" in measures and (resampled := measures["lira_auc"].resampled) is not None:
        figures["lira_auc_interval"] = list(resampling.interval(resampled[which].mean(axis=0)))
    return figures


def _check(name: str, measure: Measure, at: int) -> Check:
    values, resampled = measure.values, np.asarray(measure.resampled)
    noise = 2 * _deviation(values[RETRAINED])
    low, high = resampling.interval(resampled[at] - resampled[RETRAINED].mean(axis=0))
    gap = float(values[at] - values[RETRAINED].mean())
    return Check(name, gap, low, high, verdict.widened(verdict.MARGINS[name], noise), noise, *_MEANINGS[name])


def _distances(seen: Seen) -> tuple[Measure, list[Check]]:
    """Each model's distance, and the check of it for the original and the unlearned one."""
    retrained = list(seen.probabilities[RETRAINED])
    own = np.array([distance.distance(seen.probabilities[at], retrained) for at in (ORIGINAL, UNLEARNED)])
    excess, seeds = seen.mean(own - distance.spread(retrained)), distance.left_out(retrained)
    # Left-out distances share their pairs, which hides part of how a further seed would vary; and a few
    # seeds can agree by chance, so the allowance is never less than their spread itself.
    shared = (len(seeds) - 1) / max(1, len(seeds) - 2)
    noise = max(2 * shared * _deviation(seeds), float(seeds.mean()))
    margin = max(verdict.SHARE_LEFT * float(excess.values[ORIGINAL]), verdict.SMALLEST_DISTANCE)
    margin = verdict.widened(margin, noise)
    belief = np.array([metrics.true_class(each, seen.y).mean() for each in seen.probabilities])
    lead = belief - belief[RETRAINED].mean()
    checks = []
    for at in (ORIGINAL, UNLEARNED):
        # Far from retraining, a model either keeps the original's lead on these rows or has gone elsewhere.
        keeps_lead = lead[at] >= min(lead[ORIGINAL], verdict.SHARE_LEFT * lead[ORIGINAL])
        low, high = resampling.interval(np.asarray(excess.resampled)[at])
        meaning = NOT_FORGOTTEN if keeps_lead else OVER_FORGOTTEN
        checks.append(Check("distance", float(excess.values[at]), low, high, margin, noise, meaning, None))
    return Measure(np.concatenate([own.mean(axis=1), seeds])), checks


def _attacks(
    case: Case, models: Sequence[Model], shadows: Sequence[lira.Shadow]
) -> tuple[dict[str, Measure], dict[str, Any] | None]:
    federation = case.for_attacks()
    lessons, lineup = paper_attack.lineups(federation, case.forgotten)
    if lineup is None:
        return {}, None
    seen, measures = _seen(models, federation, lineup.rows), {}
    if lessons is not None:
        taught = _seen(models[:1], federation, lessons.rows)
        attack = paper_attack.trained(taught.probabilities[ORIGINAL], taught.y, lessons)
        accuracies = [paper_attack.accuracy(attack(own, seen.y), lineup) for own in seen.probabilities]
        measures["mia_accuracy"] = Measure(np.array(accuracies))
    if shadows or not case.lost_classes:
        measures |= _per_record(_scores(seen, shadows), seen, lineup)
    members = int(lineup.member.sum())
    sizes = {"members": members, "non_members": len(lineup.rows) - members}
    return measures, {**sizes, "matched_by": lineup.matched_by}


def _scores(seen: Seen, shadows: Sequence[lira.Shadow]) -> list[np.ndarray]:
    """The per-record attack's score of each row, for each model."""
    if shadows:
        known = _seen([shadow.model for shadow in shadows], seen.federation, seen.rows).confidences
        inside = np.array([shadow.trained_on[seen.rows] for shadow in shadows])
        return [lira.online_scores(own, known, inside) for own in seen.confidences]
    confidences = seen.confidences
    retrained = range(len(confidences))[RETRAINED]
    # A retrained model is held against the others. A lone one is exact, so any other would equal it.
    return [
        lira.offline_scores(own, confidences[[other for other in retrained if other != at] or [at]])
        for at, own in enumerate(confidences)
    ]


def _per_record(scores: Sequence[np.ndarray], seen: Seen, lineup: membership.Lineup) -> dict[str, Measure]:
    groups = resampling.groups_of(seen.federation.dataset, seen.rows)
    weights = np.vstack([np.ones(len(groups)), resampling.draws(groups)[:, groups]]) * lineup.weight
    areas = np.array([membership.auc(own, lineup.member, weights) for own in scores])
    measures = {"lira_auc": Measure(areas[:, 0], areas[:, 1:])}
    rates = [membership.true_positive_rate(own, lineup) for own in scores]
    return measures if rates[0] is None else {**measures, "lira_tpr": Measure(np.array(rates))}


def _by_client(test: Seen) -> list[dict[str, Any]]:
    hits = test.hits
    columns = {"original": hits[ORIGINAL], "unlearned": hits[UNLEARNED], "retrained": hits[RETRAINED].mean(0)}
    grouped = pd.DataFrame(columns).groupby(test.federation.client[test.rows])
    table = grouped.mean().assign(rows=grouped.size())
    return [{"client": test.federation.clients[at], **own} for at, own in table.to_dict("index").items()]

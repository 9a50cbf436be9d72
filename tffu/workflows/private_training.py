"""`train`, when a privacy option is given or the earlier run is private."""

import dataclasses
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from tffu.data import Encoder, Federation, Role, federate, hashing
from tffu.engines.fitting import Algorithm, Fit
from tffu.engines.horizontal import horizontal
from tffu.engines.settings import check_class_weights, resolve
from tffu.engines.vertical import vertical
from tffu.errors import InputError
from tffu.models import exact
from tffu.options.base import flag
from tffu.options.privacy import Privacy
from tffu.options.reading import Reading, Splitting
from tffu.options.training import Training
from tffu.outputs import staged
from tffu.privacy import discovery, local_importances, noisy_training, paper, records, releases
from tffu.privacy.holdings import Holdings, holders
from tffu.privacy.ledger import Ledger
from tffu.privacy.reading import load_steadily
from tffu.privacy.schema import read_schema
from tffu.privacy.terms import Terms, agree, find_schema, register
from tffu.runs import folder
from tffu.runs.run import Run
from tffu.workflows import progress as display
from tffu.workflows import training
from tffu.workflows.training import Job

# Released rows are already smoothed, so a linear model in large steps learns them best.
ON_RELEASES: dict[str, Any] = {"model": "logistic", "rounds": 20, "batch_size": 128, "learning_rate": 0.5}
_FIGURES = ("feature_epsilon", "person_epsilon")
_TRACKED = folder.OWNER_ONLY + records.TRACKED


def train_privately(job: Job) -> Run:
    if not (job.privacy.on or (job.earlier and job.earlier.privacy)):
        return _train_and_explain(job)
    for name in ("keep_history", "backdoor"):
        if getattr(job.settings, name) not in (None, False):
            raise InputError(f"{flag(name)} cannot be used in a private run: it exposes or alters raw rows.")
    terms, holdings, settings, federation = _begin(job) if job.earlier is None else _go_on(job, job.earlier)
    holdings, federation, fitted = spend(job, terms, holdings, settings, federation)
    tracked = local_importances.taken_from(fitted.history)
    run = training.finished(job, settings, federation, fitted)
    tracked = {**(job.earlier.attachments.get(_TRACKED, {}) if job.earlier else {}), **tracked}
    run.attachments = {_TRACKED: tracked} if tracked else {}
    return stamped(run, terms, holdings)


def _train_and_explain(job: Job) -> Run:
    """A plain run that records importances."""
    if not job.privacy.explain_every:
        raise InputError("--explainer needs --epsilon or --explain-every.")
    federation, settings = (
        training.prepare_further(job, job.earlier) if job.earlier else training.prepare(job)
    )
    fitted = training.fit_job(
        job, settings, federation, algorithm=_on(federation, job.privacy, _plain(settings))
    )
    tracked = local_importances.taken_from(fitted.history)
    run = training.finished(job, settings, federation, fitted)
    run.attachments[records.TRACKED] = tracked
    return run


def _begin(job: Job) -> tuple[Terms, Holdings, Training, Federation]:
    options = dataclasses.replace(job.privacy, privacy=register(job.privacy.privacy))
    dataset, settings = load_steadily(job.data, job.reading, options.schema), job.settings
    display.tell(dataset.notes, job.progress)
    federation = noisy_training.apart(
        federate(dataset, job.splitting, settings.seed, Encoder.unfitted(dataset))
    )
    dataset, rows = federation.dataset, federation.rows()
    terms = agree(options, dataset, len(rows), len(federation.clients), bool(settings.parties))
    holdings = _waiting(job, terms, federation)
    if holdings is None:
        schema = None if terms.kind.how == "paper" else find_schema(terms, dataset, rows)
        holdings = Holdings(schema, terms.opening_ledger(_payers(terms, settings, federation)))

    if holdings.schema is None:
        encoder = paper.as_numbers(Encoder.fit(dataset, rows), dataset.features.iloc[:1])[0]
    elif settings.keep_weights:  # weights trained elsewhere expect the values as they are
        encoder = dataclasses.replace(federation.encoder, classes=holdings.schema.classes, origin="schema")
    else:
        encoder = holdings.schema.encoder(dataset)
    federation = federation.with_encoder(encoder)
    if holdings.schema and terms.schema_cost and dataset.kind == "table":
        display.tell(discovery.shortcomings(holdings.schema), job.progress)
    if unlisted := np.count_nonzero(federation.y[rows] < 0):
        display.tell([f"{unlisted:,} training rows have a class that the schema lacks."], job.progress)

    if terms.kind.how == "training":
        settings = noisy_training.with_defaults(terms, settings, job.named, federation)
    elif holdings.schema and "model" not in job.named:
        own = {"learning_rate"} if "client_optimizer" in job.named else set()
        settings = dataclasses.replace(
            settings, **{k: v for k, v in ON_RELEASES.items() if k not in job.named | own}
        )
    settings = resolve(settings, encoder)
    check_class_weights(settings, federation)
    return terms, holdings, settings, federation


def _go_on(job: Job, earlier: Run) -> tuple[Terms, Holdings, Training, Federation]:
    """Clients with new rows release again, and are charged again. The others' releases cost nothing more."""
    if not earlier.privacy:
        raise InputError("The earlier run is not private, so its weights already leak. Train a new run.")
    changes = {name: value for name, value in job.privacy.given().items() if name != "privacy"}
    if "schema" in changes or register(job.privacy.privacy) not in (None, earlier.privacy["mechanism"]):
        raise InputError("--from keeps the run's mechanism and schema. To change them, train a new run.")
    federation, settings = training.prepare_further(job, earlier)
    terms, holdings = reopened(earlier, federation, changes)
    federation = noisy_training.apart(federation)
    assert earlier.roster is not None
    rows = federation.rows()
    added = rows[~np.isin(federation.dataset.rows["id"].to_numpy()[rows], earlier.roster.ids)]
    changed = np.unique(federation.client[added]).tolist()
    holdings = _waiting(job, terms, federation) or holdings.without(federation, changed, settings)
    return terms, holdings, settings, federation


def reopened(run: Run, federation: Federation, changes: dict[str, Any]) -> tuple[Terms, Holdings]:
    """The terms of a private run's next release, and what it has paid for so far."""
    assert run.privacy is not None
    options = Privacy(**{**run.privacy["options"], **changes})
    sizes = len(federation.rows()), len(federation.clients)
    terms = agree(options, federation.dataset, *sizes, vertical=bool(run.settings.parties), has_schema=True)
    figures = {name: value for name, value in run.results["privacy"].items() if name in _FIGURES}
    files = {name.removeprefix(folder.OWNER_ONLY): file for name, file in run.attachments.items()}
    return terms, Holdings.from_files(files, run.privacy["ledger"], figures)


def afresh(settings: Training, progress: bool = False) -> Job:
    """A job that trains from scratch and keeps nothing on disk."""
    began = time.perf_counter()
    return Job(None, Reading(), Splitting(), settings, Privacy(), None, frozenset(), None, progress, began)


def retrainer(run: Run) -> Callable[[Training, Federation], Fit]:
    """Like `fit`, under the run's mechanism with fresh noise. Nothing is charged, so publish nothing."""
    terms, holdings = reopened(run, run.federation, {"explain_every": 0})
    unpaid = Holdings(holdings.schema, Ledger())

    def train(settings: Training, federation: Federation) -> Fit:
        settings = resolve(settings, federation.encoder)
        narrowed = unpaid.without(federation, (), settings)
        return spend(afresh(settings), terms, narrowed, settings, federation)[2]

    return train


def spend(
    job: Job, terms: Terms, holdings: Holdings, settings: Training, federation: Federation
) -> tuple[Holdings, Federation, Fit]:
    """Charges the ledger, then trains. The federation that comes back has the model's encoder."""
    if settings.model.name == exact.NAME:  # `fit` would solve it from the raw rows
        raise InputError("The exact model cannot be trained privately: its sums are exact, and are kept.")
    if terms.kind.how == "training":
        noisy_training.check(terms, settings, federation)
        _keep(job, terms, holdings, federation)
        first_round = job.earlier.settings.rounds if job.earlier else 0
        algorithm, figures = noisy_training.calibrated(terms, settings, federation, first_round)
        if "person_epsilon" in figures:  # a learned schema may name a category that only one person has
            before = holdings.figures.get("person_epsilon", None if holdings.ledger.charges else 0.0)
            total = None if before is None or not terms.cost else before + figures["person_epsilon"]
            figures["person_epsilon"] = total
        ledger = holdings.ledger.charged(_payers(terms, settings, federation), "training", terms.cost)
        holdings, trained_on = dataclasses.replace(holdings, ledger=ledger, figures=figures), federation
    else:
        holdings = holdings.completed(terms, settings, federation)
        _keep(job, terms, holdings, federation)
        if holdings.schema is None and job.earlier is None:
            noisy = np.concatenate([own.values for own in holdings.releases.values()])
            federation = federation.with_encoder(paper.standardising(federation.encoder, noisy))
        algorithm = _plain(settings)
        trained_on = releases.federation_of(
            holdings.releases, federation.encoder, holdings.schema, settings.batch_size
        )
    fitted = training.fit_job(job, settings, federation, algorithm=_on(trained_on, terms.options, algorithm))
    return holdings, federation, fitted


def _on(rows: Federation, options: Privacy, algorithm: Algorithm) -> Algorithm:
    """The algorithm bound to other rows than those that `fit` scores."""
    if options.explain_every:
        algorithm = local_importances.tracking(algorithm, options.explainer or "shap", options.explain_every)
    return lambda settings, _, network: algorithm(settings, rows, network)


def _plain(settings: Training) -> Algorithm:
    return vertical if settings.parties else horizontal


def _payers(terms: Terms, settings: Training, federation: Federation) -> list[str]:
    if terms.protects == "client":  # the ledger would tell who took part
        return ["every client"]
    return list(holders(settings, federation))


def stamped(run: Run, terms: Terms, holdings: Holdings) -> Run:
    """The run with its guarantee, ledger and releases."""
    guarantee = terms.guarantee(holdings.ledger)
    run.privacy = {**guarantee, "options": terms.saved(), "ledger": holdings.ledger.to_json()}
    run.results["privacy"] = {**guarantee, **holdings.figures}
    place = folder.OWNER_ONLY if guarantee["epsilon"] is None else ""  # such rows are little better than raw
    run.attachments |= {place + name: file for name, file in holdings.files(run.model.encoder).items()}
    return run


def _identity(job: Job, terms: Terms, federation: Federation) -> str:
    rows = np.isin(federation.role, (Role.TRAIN, Role.UNUSED))
    held = hashing.mix(federation.dataset.rows["content"].to_numpy()[rows], federation.client[rows]).sum()
    schema = terms.options.schema and read_schema(terms.options.schema).to_json()
    return json.dumps([terms.saved(), terms.kind, schema, int(held), job.earlier and job.earlier.id])


def _keep(job: Job, terms: Terms, holdings: Holdings, federation: Federation) -> None:
    """Saves what has been paid for before anything is trained on it, so that resuming pays nothing again."""
    if job.work is None:
        return
    files = holdings.files(federation.encoder)
    arrays = files.pop("releases.npz", {})
    record = [_identity(job, terms, federation), files, holdings.ledger.to_json(), holdings.figures]
    with staged(job.work / "paid.npz", replace=True) as draft:
        draft.write_bytes(folder.to_bytes(draft.name, {"record": np.array(json.dumps(record)), **arrays}))


def _waiting(job: Job, terms: Terms, federation: Federation) -> Holdings | None:
    """What an interrupted command had paid for."""
    if job.work is None:
        return None
    if not (path := job.work / "paid.npz").exists():
        if (job.work / "checkpoint.npz").exists():
            raise InputError(f"The interrupted run in {job.work} was not private. Delete that folder.")
        return None
    arrays = folder.from_bytes(path.name, path.read_bytes())
    identity, files, ledger, figures = json.loads(str(arrays.pop("record")))
    if identity != _identity(job, terms, federation):
        raise InputError(
            f"{path} belongs to other privacy options or data. Repeat that command with --resume, "
            "or delete the folder."
        )
    return Holdings.from_files(files | ({"releases.npz": arrays} if arrays else {}), ledger, figures)

"""The `train` verb."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from tffu.data import Dataset, Encoder, Federation, Role, backdoor, extend, federate, load
from tffu.engines.fitting import Fit, evaluation, fit
from tffu.engines.horizontal import horizontal
from tffu.engines.settings import check_class_weights, device_of, engine_of, enough_rounds, resolve
from tffu.errors import DivergedError, InputError
from tffu.models import exact
from tffu.models.model import Model
from tffu.options.base import flag, sort_into
from tffu.options.privacy import Privacy
from tffu.options.reading import Reading, Splitting
from tffu.options.training import Training
from tffu.runs.checkpoints import Checkpoint, claimed
from tffu.runs.run import Run, settings_as_json
from tffu.runs.saving import RunLike, open_run
from tffu.workflows import progress as display
from tffu.workflows.parties import is_vertical, party_results, read_parties

WARM_UP_ROUNDS = 50


class Job(NamedTuple):
    """One call of `train`, with its options sorted."""

    data: Any
    reading: Reading
    splitting: Splitting
    settings: Training
    privacy: Privacy
    earlier: Run | None  # the run to train on from
    named: frozenset[str]  # the options that the caller gave
    work: Path | None  # a folder that outlives a kill, for --resume
    progress: bool
    began: float
    on_round: Callable[[dict[str, Any]], Any] | None = None


def train(
    data: Any = None,
    out: str | os.PathLike | None = None,
    *,
    from_: RunLike | None = None,
    resume: bool = False,
    progress: bool = False,
    on_round: Callable[[dict[str, Any]], Any] | None = None,
    **options: Any,
) -> Run:
    """Train a federation on `data`, and save the run to the folder `out` if one is named.

    The options are the fields of `Reading`, `Splitting`, `Training` and `Privacy`. `from_` trains on
    from a run, with whatever rows of `data` are new to it. `on_round` is given each round's record.
    """
    groups = sort_into(options, Reading, Splitting, Training, Privacy)
    if data is None and from_ is None:
        raise InputError("Name the data to train on.")
    if resume and out is None:
        raise InputError("--resume needs the --out of the interrupted command.")
    if groups[2].model == exact.NAME and groups[3].given():
        raise InputError("--model exact takes no privacy options: its sums are exact, and are kept.")
    began, named = time.perf_counter(), frozenset(name for name in options if options[name] is not None)
    with claimed(Path(out), resume) if out is not None else contextlib.nullcontext() as work:
        earlier = (
            None
            if from_ is None
            else open_run(from_, model=options.get("model"), aggregator=options.get("aggregator"))
        )
        job = Job(data, groups[0], groups[1], groups[2], groups[3], earlier, named, work, progress, began)
        job = job._replace(on_round=on_round)
        if earlier is None and is_vertical(data, job.settings):
            dataset, splitting, settings = read_parties(data, job.reading, job.splitting, job.settings)
            job = job._replace(data=dataset, reading=Reading(), splitting=splitting, settings=settings)
        if job.privacy.given() or (earlier and earlier.privacy):
            from tffu.workflows.private_training import train_privately

            run = train_privately(job)
        else:
            run = train_plainly(job)
        return run if out is None else run.save(out)


def train_plainly(job: Job) -> Run:
    federation, settings = prepare(job) if job.earlier is None else prepare_further(job, job.earlier)
    algorithm = None
    if job.earlier is not None and settings.server_optimizer in ("adam", "yogi") and not settings.parties:
        # A run keeps no optimiser state, and a fresh Adam moves every weight by its full rate at once.
        algorithm = functools.partial(horizontal, warm_up=WARM_UP_ROUNDS)
    return finished(job, settings, federation, fit_job(job, settings, federation, algorithm=algorithm))


def read(job: Job) -> Dataset:
    dataset = load(job.data, **job.reading.given())
    display.tell(dataset.notes, job.progress)
    return dataset


def prepare(job: Job) -> tuple[Federation, Training]:
    """A new federation, and the resolved settings."""
    dataset = read(job)
    # Weights trained elsewhere expect the values as they are, not as tffu would scale them.
    # The exact model must fit nothing to rows that it may have to forget.
    unscaled = job.settings.keep_weights or job.settings.model == exact.NAME
    encoder = Encoder.unfitted(dataset) if unscaled else None
    federation = federate(dataset, job.splitting, job.settings.seed, encoder)
    settings = job.settings
    if settings.backdoor is not None:
        settings = dataclasses.replace(settings, backdoor=backdoor.design(federation, settings.backdoor))
        federation = backdoor.planted(federation, settings.backdoor).refit()
    settings = resolve(settings, federation.encoder)
    if job.settings.rounds is None:
        settings = dataclasses.replace(settings, rounds=enough_rounds(settings, federation))
    check_class_weights(settings, federation)
    return federation, settings


def prepare_further(job: Job, earlier: Run) -> tuple[Federation, Training]:
    """The earlier run's federation with the new rows, and its settings with the options given now."""
    fixed = {*vars(job.reading), "keep_weights", "keep_history", "backdoor", "parties", "vertical", "bottoms"}
    for name in sorted(job.named & fixed):
        raise InputError(
            f"{flag(name)} cannot be given with --from, which reads and models data as the run did."
        )
    changes = {name: value for name, value in vars(job.settings).items() if name in job.named - {"model"}}
    if "server_optimizer" in changes:
        changes.setdefault("server_learning_rate", None)
    if "client_optimizer" in changes:
        changes.setdefault("learning_rate", None)
    settings = dataclasses.replace(earlier.settings, **{"rounds": None, "keep_history": False, **changes})
    try:
        federation = earlier.federation
    except InputError:
        if job.data is None:
            raise
        # The data has moved or was in memory, so what is given now must hold the earlier rows too.
        federation = dataclasses.replace(earlier, data=job.data).federation
    if job.data is not None:
        shares = {name: getattr(earlier.splitting, name) for name in {"reserve", "test_fraction"} - job.named}
        splitting = dataclasses.replace(job.splitting, **shares)
        standing = [request for deletion in earlier.deletions for request in deletion["standing"]]
        federation = extend(backdoor.unplanted(federation), job.data, splitting, settings.seed, standing)
        display.tell(federation.dataset.notes, job.progress)
        federation = backdoor.planted(federation, settings.backdoor)
    return federation, resolve(settings, federation.encoder)


def fit_job(job: Job, settings: Training, federation: Federation, **options: Any) -> Fit:
    """`fit` with a progress bar and checkpoints. `options` go to `fit`; their `on_round` is called too."""
    checkpoint, also = None, options.pop("on_round", None)
    if job.work is not None:
        same = {**settings_as_json(settings), "engine": None, "device": None}
        identity = [same, federation.roster().fingerprints, job.earlier and job.earlier.id, job.privacy.on]
        checkpoint = Checkpoint(job.work / "checkpoint.npz", identity)
    resume = checkpoint.load() if checkpoint else None
    if job.earlier is not None:
        options = {"start": job.earlier.model, "first_round": job.earlier.settings.rounds, **options}

    with display.bar(
        "training", settings.rounds, job.progress, unit="round", initial=len(resume.history) if resume else 0
    ) as bar:

        def on_round(so_far: Fit) -> bool | None:
            if (accuracy := so_far.history[-1].get("validation_accuracy")) is not None:
                bar.set_postfix_str(f"validation {accuracy:.1%}", refresh=False)
            bar.update()
            if job.on_round:
                job.on_round(so_far.history[-1])
            stop = also and also(so_far)
            if checkpoint:
                checkpoint.offer(so_far)
            return stop

        try:
            return fit(settings, federation, resume=resume, on_round=on_round, **options)
        except DivergedError:
            if checkpoint:  # resuming would only diverge again
                checkpoint.path.unlink(missing_ok=True)
            raise


def results_of(
    settings: Training, federation: Federation, model: Model, history: list[dict]
) -> dict[str, Any]:
    scores = history[-1] if history and "test_accuracy" in history[-1] else evaluation(model, federation)
    training = federation.rows()
    return {
        "engine": engine_of(settings),
        "device": device_of(settings.device),
        "model": model.blueprint.name,
        "clients": len(settings.parties or set(federation.client[training].tolist())),
        **party_results(settings, federation.dataset),
        "rounds": settings.rounds,
        "train_rows": len(training),
        "test_rows": len(federation.rows(Role.TEST)),
        **{
            key: value
            for key, value in scores.items()
            if key.startswith("test_") or key == "validation_accuracy"
        },
        "bytes_per_round": sum(record["bytes"] for record in history) // max(1, len(history)),
    }


def finished(job: Job, settings: Training, federation: Federation, fitted: Fit) -> Run:
    """The run that a job's training amounts to."""
    results = results_of(settings, federation, fitted.model, fitted.history)
    results["seconds"] = time.perf_counter() - job.began
    history = pd.DataFrame(fitted.history)
    if job.earlier is not None:
        settings = dataclasses.replace(settings, rounds=job.earlier.settings.rounds + settings.rounds)
        history = pd.concat([job.earlier.history, history], ignore_index=True)
        return job.earlier.successor(fitted.model, federation, results, settings=settings, history=history)
    attachments = {"updates.npz": dict(fitted.updates)} if fitted.updates else {}
    roster, source = federation.roster(), federation.dataset.source
    return Run(
        settings,
        job.splitting,
        fitted.model,
        roster,
        source,
        results,
        history,
        attachments=attachments,
        data=federation,
    )

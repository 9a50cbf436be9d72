"""The shell commands that repeat a run."""

import itertools
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tffu.errors import InputError
from tffu.options.base import flag
from tffu.options.training import Training
from tffu.privacy.schema import BUILT_IN
from tffu.runs.run import Run, settings_as_json
from tffu.runs.saving import open_run

_KEPT_BY_FROM = {"model", "keep_weights", "keep_history", "backdoor", "parties", "vertical", "bottoms"}
_PLACEHOLDERS = {
    "DATA": "DATA stands for the data, which was given in Python or is not on record.",
    "MODEL.keras": "MODEL.keras stands for your own Keras model.",
    "SCHEMA.json": "SCHEMA.json stands for the public schema; schema.json in the run's folder is a copy.",
    "ROWS.txt": "ROWS.txt stands for the list of rows, which a run does not keep.",
    "REQUESTS.csv": "REQUESTS.csv stands for the table of requests, which a run does not keep.",
}
Words = list[str]


class Recipe(NamedTuple):
    commands: list[str]
    remarks: list[str]


def parent_of(run: Run) -> Run | None:
    """The run that this one was made from, if it is still there."""
    if run.original is not None or not (run.parent and run.parent["path"]):
        return run.original
    try:
        parent = open_run(run.parent["path"])
    except InputError:
        return None
    return parent if parent.id == run.parent["id"] and parent.id != run.id else None


def has_just_forgotten(run: Run) -> bool:
    return bool(run.deletions) and "forgotten_rows" in run.results


def recipe(lineage: list[Run], audit: Mapping[str, Any] | None) -> Recipe:
    """`lineage` is a run after those of its ancestors that are still there, oldest first."""
    first, remarks = lineage[0], []
    steps = [["train", *_training(first)], *(["forget", *_forgetting(each)] for each in first.deletions)]
    if first.parent:
        remarks.append(
            "An earlier run is no longer at hand, so the first commands are inferred from a later one's "
            "settings. They do not show any training on with --from."
        )
    for earlier, run in itertools.pairwise(lineage):
        forgot = has_just_forgotten(run)
        steps.append(["forget", *_forgetting(run.deletions[-1])] if forgot else _further(earlier, run))

    commands = []
    for number, (verb, *words) in enumerate(steps, 1):
        source = [] if number == 1 else ["--from"] * (verb == "train") + [f"run{number - 1}"]
        commands.append(shlex.join(["tffu", verb, *source, *words, "--out", f"run{number}"]))
    if audit:
        counts = {
            "retrains": audit["retrains"] if audit["retrains"] > 1 else None,
            "shadows": audit["shadows"],
        }
        commands.append(shlex.join(["tffu", "audit", f"run{len(steps)}", *_flags(counts)]))

    remarks += [text for word, text in _PLACEHOLDERS.items() if any(word in step for step in steps)]
    run = lineage[-1]
    if run.settings.aggregator:
        remarks.append("Training used a TFF aggregator, which only the library can be given.")
    if run.settings.vertical == "split":
        remarks.append("If the parties had bottom networks of their own, add --bottoms.")
    if run.deletions:
        remarks.append("These commands need the data as it was before the request.")
    if run.privacy and run.privacy["epsilon"] is not None:
        remarks.append(
            "Privacy noise is never repeated: the model will differ, and the budget is spent again."
        )
    return Recipe(commands, remarks)


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if value is True:
            yield flag(name)
        elif value is not None and value is not False:
            for text in map(str, value if isinstance(value, list | tuple) else [value]):
                yield from [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]


def _data(run: Run) -> Words:
    data = run.source["data"] if run.source else "DATA"
    if isinstance(data, Mapping):
        return list(data.values()) if run.settings.parties else ["DATA"]
    return [data]


def _settings(run: Run) -> dict[str, Any]:
    """The training options, as the command line spells them."""
    settings: dict[str, Any] = {**settings_as_json(run.settings), "aggregator": None}
    settings["model"] = settings["model"].removeprefix("split ")
    if settings["model"] == "keras" or "<" in settings["model"] or settings["model"].startswith("__main__"):
        settings["model"] = "MODEL.keras"
    if isinstance(weights := settings["class_weights"], Mapping):
        settings["class_weights"] = ",".join(f"{label}={weight}" for label, weight in weights.items())
    if parties := settings["parties"]:
        by_file = run.roster is not None and "parties" in run.roster.layout
        settings["parties"] = "files" if by_file else "/".join(map(",".join, parties.values()))
    return settings


def _privacy(run: Run) -> dict[str, Any]:
    return dict(run.privacy["options"]) if run.privacy else {}


def _training(run: Run) -> Words:
    reading = run.roster.layout.get("reading", {}) if run.roster is not None else {}
    defaults = vars(Training())
    settings = {name: value for name, value in _settings(run).items() if value != defaults[name]}
    privacy = _privacy(run)
    if run.privacy:
        # A private run has other defaults for these, so they are always named.
        settings |= {name: getattr(run.settings, name) for name in ("batch_size", "local_epochs")}
        learned = any(each["purpose"] == "schema" for own in run.privacy["ledger"].values() for each in own)
        if "schema.json" in run.attachments and not learned and _data(run)[0] not in BUILT_IN:
            privacy["schema"] = "SCHEMA.json"
    return [*_data(run), *_flags({**reading, **run.splitting.given(), **settings, **privacy})]


def _further(earlier: Run, run: Run) -> Words:
    before, now = _settings(earlier) | _privacy(earlier), _settings(run) | _privacy(run)
    changed = {name: now[name] for name in now if name not in _KEPT_BY_FROM and now[name] != before.get(name)}
    changed["rounds"] = run.settings.rounds - earlier.settings.rounds
    grown = run.roster is not None and earlier.roster is not None and len(run.roster) > len(earlier.roster)
    return ["train", *(["DATA"] if grown else []), *_flags(changed)]


def _forgetting(deletion: Mapping[str, Any]) -> Words:
    files = {"rows": "ROWS.txt", "requests": "REQUESTS.csv"}
    request = {name: files.get(name, value) for name, value in deletion["request"].items()}
    return list(_flags({**request, "method": deletion["method"], **deletion["options"]}))

"""From a request for a party or for features to the federation without those columns."""

import dataclasses

from tffu.data import Federation, hashing, values
from tffu.data.tabular import keyed_without
from tffu.errors import InputError, unknown
from tffu.options.forgetting import Request
from tffu.runs.run import Run


def named_columns(run: Run, request: Request) -> tuple[list[str], str]:
    """The columns to forget, and the request in plain words."""
    parties, read = run.settings.parties, run.model.encoder.groups
    if not parties:
        raise InputError("--party and --feature need a vertical run, trained with --parties.")
    if run.settings.backdoor is not None:
        raise InputError("This run's backdoor probe depends on its columns, so only rows can be forgotten.")
    if request.party is None:
        names = list(dict.fromkeys(values.find_column(str(name), read) for name in request.feature))
        text = f"the column{'s' * (len(names) > 1)} {', '.join(names)}"
    elif [party := values.spell(request.party)] == (run.roster and run.roster.layout.get("label_holders")):
        raise InputError(
            f"Party {party} alone holds the labels, so no model can be without its data. "
            "Forget its other columns with --feature, or delete the run."
        )
    elif party in parties:
        names, text = parties[party], f"the columns of party {party}"
    else:
        raise unknown("party", party, parties)
    if len(names) == len(read):
        raise InputError(f"No column would be left without {text}. Delete the run instead.")
    return names, text


def without_columns(federation: Federation, names: list[str]) -> Federation:
    """Rows get new ids too: beside the other columns, a hash of the whole row would give these away."""
    dataset = keyed_without(federation.dataset, names)
    rows = dataset.rows.assign(id=hashing.identify(dataset.rows["content"].to_numpy()))
    encoder = federation.encoder.without_columns(names)
    return dataclasses.replace(federation, dataset=dataclasses.replace(dataset, rows=rows), encoder=encoder)

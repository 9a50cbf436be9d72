"""Options of federated training."""

import dataclasses
from typing import Any

from tffu.options.base import NOT_NEGATIVE, POSITIVE, SHARE, Options, Range, option

SEEDS = Range(lambda value: 0 <= value < 2**63, "between 0 and 2**63 - 1")


@dataclasses.dataclass(frozen=True)
class Training(Options):
    """What to train and how. An option left as None takes the model's own default."""

    model: Any = option(
        None,
        "logistic, mlp, har-cnn, lenet5, exact, package.module:function or FILE.keras "
        "(default: chosen by the kind of data)",
    )
    keep_weights: bool = option(False, "start from your model's weights, not fresh ones", parse=bool)
    rounds: Any = option(None, "federated rounds", parse=int, within=NOT_NEGATIVE)
    batch_size: int = option(32, "rows in a client's batch", parse=int, within=POSITIVE)
    local_epochs: int = option(1, "passes over a client's rows in a round", parse=int, within=POSITIVE)
    learning_rate: Any = option(None, "the clients' learning rate", parse=float, within=POSITIVE)
    client_optimizer: Any = option("sgd", "sgd, or the name of another Keras optimiser")
    class_weights: Any = option(None, "'balanced', or LABEL=WEIGHT,LABEL=WEIGHT")
    proximal: float = option(0.0, "FedProx's μ; 0 is FedAvg", parse=float, within=NOT_NEGATIVE)
    clients_per_round: Any = option(
        None, "clients sampled a round (default: all)", parse=int, within=POSITIVE
    )
    client_dropout: float = option(0.0, "chance that a sampled client drops out", parse=float, within=SHARE)
    server_optimizer: Any = option(
        None, "how the server applies the mean update", choices=("average", "momentum", "adam", "yogi")
    )
    server_learning_rate: Any = option(None, "the server's learning rate", parse=float, within=POSITIVE)
    seed: int = option(0, "seed of the split, the weights and the batches", parse=int, within=SEEDS)
    engine: Any = option(None, "default: tff where it is installed", choices=("tff", "direct"))
    device: Any = option(None, "a TensorFlow device such as CPU:0 or GPU:0 (default: the best one)")
    eval_every: Any = option(
        None,
        "rounds between evaluations; 0 is only at the end (default: a tenth of the rounds)",
        parse=int,
        within=NOT_NEGATIVE,
    )
    keep_history: bool = option(False, "store every client's updates, which federaser needs", parse=bool)
    backdoor: Any = option(None, "plant a trigger in part of this client's rows, as an audit probe")
    parties: Any = option(
        None,
        "train vertically: a number of parties, their columns as in a,b/c,d/rest, or files (one DATA for "
        "each party, joined on --id)",
    )
    vertical: Any = option(
        None,
        "split (the default: parties send embeddings to the label holder's --model) or average",
        choices=("split", "average"),
    )
    bottoms: Any = option(None, "package.module:function that builds a party's bottom network from its shape")
    # A tff.aggregators factory. It has no flag and is not saved.
    aggregator: Any = None

"""The workloads. Run as a script, this writes one's rows, as tffu splits and encodes them, for the rivals."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from job import BATCH_SIZE, SEED


@dataclass(frozen=True)
class Workload:
    data: str
    model: str
    clients: int
    partition: str | None = None
    learning_rate: float = 0.05

    def tffu_options(self) -> dict[str, Any]:
        options = {
            "model": self.model,
            "clients": self.clients,
            "partition": self.partition,
            "learning_rate": self.learning_rate,
            "batch_size": BATCH_SIZE,
            "local_epochs": 1,
            "server_optimizer": "average",
            "eval_every": 0,
            "seed": SEED,
        }
        return {name: value for name, value in options.items() if value is not None}


WORKLOADS = {
    "adult-10": Workload("adult", "mlp", 10, "iid"),
    "adult-500": Workload("adult", "mlp", 500, "iid"),
    "hapt": Workload("hapt", "har-cnn", 30),
    "mnist": Workload("mnist", "lenet5", 10, "iid"),
    "lstm": Workload("hapt", "own_model:conv_lstm", 30),
    "dropout": Workload("hapt", "own_model:wide_cnn", 30),
    # tffu is not tuned on these two: they check that its speed carries over.
    "own-model": Workload("adult", "own_model:residual_mlp", 20, "iid"),
    "unequal": Workload("adult", "mlp", 50, "dirichlet:0.1"),
}


def export(workload: Workload, path: str) -> None:
    from tffu.data import Role, Splitting, federate, load

    splitting = Splitting(clients=workload.clients, partition=workload.partition)
    federation = federate(load(workload.data), splitting, SEED)
    shares = [federation.rows(Role.TRAIN, client) for client in federation.clients]
    train, test = np.concatenate(shares), federation.rows(Role.TEST)
    x, y = federation.x, federation.y.astype(np.int64)
    np.savez(
        path,
        x=x[train],
        y=y[train],
        sizes=[len(share) for share in shares if len(share)],
        test_x=x[test],
        test_y=y[test],
        row_shape=x.shape[1:],
        classes=len(federation.classes),
    )


if __name__ == "__main__":
    export(WORKLOADS[sys.argv[1]], sys.argv[2])

"""FedAvg in pfl-research, in one process or spread over several by its own distributed mode."""

import functools
import os
from typing import Any

import torch
from job import BATCH_SIZE, Job, Laps
from torch_models import accuracy_of, build_model, flat_weights, shuffled


def train(job: Job, rank: int) -> None:
    # pfl joins its peers as it is imported, so that has to follow the fork.
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    clients, module = job.clients(), build_model(job)
    sizes = {client: len(y) for client, (_, y) in enumerate(clients)}
    module.loss = lambda x, y: torch.nn.functional.cross_entropy(module(x), y)
    module.metrics = lambda x, y: {}
    model = PyTorchModel(
        module,
        functools.partial(torch.optim.SGD, fused=job.settings["fused"]),
        central_optimizer=torch.optim.SGD(module.parameters(), lr=1.0),
    )
    federation = FederatedDataset(
        lambda client: Dataset(shuffled(clients[client]), user_id=client),
        get_user_sampler("minimize_reuse", list(sizes)),
        user_id_to_weight=sizes if job.settings.get("balance") else None,
    )
    laps, scored = Laps(), []

    class EndOfRound(TrainingProcessCallback):
        def after_central_iteration(self, metrics: Metrics, model: Any, **_: Any) -> tuple[bool, Metrics]:
            if laps.end_round() == job.scored_round:
                scored.append(flat_weights(module))
                mean_rows = metrics.to_simple_dict()["Train population | number of data points"]
                assert round(mean_rows * len(sizes)) == sum(sizes.values()), "a client was left out"
            return False, Metrics()

    algorithm = FederatedAveraging()
    algorithm._current_central_iteration = 1  # iteration 0 evaluates, whatever the frequency
    algorithm.run(
        NNAlgorithmParams(
            central_num_iterations=job.rounds + 1,
            evaluation_frequency=job.rounds + 1,
            train_cohort_size=len(clients),
            val_cohort_size=0,
        ),
        SimulatedBackend(federation, federation, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=job.learning_rate, local_batch_size=BATCH_SIZE
        ),
        callbacks=[EndOfRound()],
        send_metrics_to_platform=False,
    )
    if rank == 0:
        job.reply(seconds=laps.seconds, accuracy=accuracy_of(scored[0], module, job))


def main(job: Job) -> None:
    """Fork the peers: unlike `torchrun`, this pays for one import of PyTorch and no launcher."""
    processes = job.settings["processes"]
    rank = next((rank for rank in range(1, processes) if os.fork() == 0), 0)
    if processes > 1:
        addresses = ",".join(f"127.0.0.1:{29500 + peer}" for peer in range(processes))
        os.environ.update(PFL_WORKER_RANK=str(rank), PFL_WORKER_ADDRESSES=addresses, GLOO_SOCKET_IFNAME="lo")
    train(job, rank)


if __name__ == "__main__":
    main(Job.from_command_line())

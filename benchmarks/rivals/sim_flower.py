"""FedAvg in Flower's simulation runtime, on Ray."""

import os
import sys
from pathlib import Path
from typing import Any

from job import Job, Laps


def keep_to_this_machine(home: Path) -> None:
    """Switch off all that Flower and Ray would send or look up. Both read these as they are imported."""
    # Even with statistics off, Ray asks the clouds' metadata services where it is, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too: take the loopback address, seek no other
    )


def main(job: Job) -> None:
    import flower_client
    from flwr.app import ArrayRecord, Context
    from flwr.serverapp import Grid, ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation
    from torch_models import accuracy_of, build_model

    os.environ[flower_client.JOB_VARIABLE] = sys.argv[1]
    clients, model, server = len(job.sizes()), build_model(job), ServerApp()

    class EveryClient(FedAvg):
        """Flower averages whatever came back, and a round of failed clients would look fast."""

        def aggregate_train(self, server_round: int, replies: list[Any]) -> Any:
            assert sum(not reply.has_error() for reply in replies) == clients, "a client failed"
            return super().aggregate_train(server_round, replies)

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        grid.pull_interval = job.settings["pull_interval"]
        laps, scored = Laps(), []

        def end_round(number: int, arrays: ArrayRecord) -> None:
            if number and laps.end_round() == job.scored_round:
                scored.append(flower_client.unpacked(arrays))

        strategy = EveryClient(fraction_evaluate=0.0, min_train_nodes=clients, min_available_nodes=clients)
        strategy.start(grid, flower_client.packed(model), num_rounds=job.rounds, evaluate_fn=end_round)
        job.reply(seconds=laps.seconds, accuracy=accuracy_of(scored[0], model, job))

    backend = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
        "init_args": {"num_cpus": job.settings["processes"], "num_gpus": 0, "include_dashboard": False},
    }
    run_simulation(server, flower_client.app, num_supernodes=clients, backend_config=backend)


if __name__ == "__main__":
    job = Job.from_command_line()
    keep_to_this_machine(Path(job.answer).parent)
    main(job)

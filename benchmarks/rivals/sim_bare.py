"""FedAvg with no framework: forked PyTorch processes that share the weights through memory."""

import multiprocessing
from multiprocessing.synchronize import Barrier

import torch
from job import Job, Laps, Rows
from torch_models import accuracy_of, build_model, flat_weights, set_weights, train_one_epoch


def balanced_shares(clients: list[Rows], processes: int) -> list[list[Rows]]:
    """Largest client first, each to the process with the fewest rows so far."""
    shares: list[list[Rows]] = [[] for _ in range(processes)]
    loads = [0] * processes
    for rows in sorted(clients, key=lambda rows: -len(rows[1])):
        lightest = loads.index(min(loads))
        shares[lightest].append(rows)
        loads[lightest] += len(rows[1])
    return shares


def main(job: Job) -> None:
    clients, processes = job.clients(), job.settings["processes"]
    shares, total_rows = balanced_shares(clients, processes), sum(len(y) for _, y in clients)
    model = build_model(job)
    initial = flat_weights(model)
    sums = torch.zeros(processes, len(initial)).share_memory_()

    def work(rank: int, barrier: Barrier) -> None:
        weights, laps = initial, Laps()
        for _ in range(job.rounds):
            sums[rank].zero_()
            for rows in shares[rank]:
                set_weights(model, weights)
                train_one_epoch(model, rows, job.learning_rate)
                sums[rank].add_(flat_weights(model), alpha=len(rows[1]) / total_rows)
            barrier.wait()
            weights = sums.sum(0)
            barrier.wait()
            if laps.end_round() == job.scored_round:
                scored = weights
        if rank == 0:
            job.reply(seconds=laps.seconds, accuracy=accuracy_of(scored, model, job))

    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(processes)
    for rank in range(1, processes):
        context.Process(target=work, args=(rank, barrier), daemon=True).start()
    work(0, barrier)


if __name__ == "__main__":
    main(Job.from_command_line())

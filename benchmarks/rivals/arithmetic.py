"""A round's floating-point operations, and the most that this processor does in float32 matrix products."""

import timeit

import numpy as np
import torch
from job import Job
from torch.utils.flop_counter import FlopCounterMode
from torch_models import build_model


def flops_per_round(job: Job) -> int:
    """Of convolutions and matrix products, forward and backward (no gradient for the input)."""
    model, (row_shape, _) = build_model(job), job.dimensions()
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, *row_shape)).sum().backward()  # the counter cannot see into oneDNN's LSTM
    return counter.get_total_flops() * int(job.sizes().sum())


def peak_flops_per_second(size: int = 2048) -> float:
    """The best product by OpenBLAS, MKL or oneDNN on all cores: each is the fastest on some processor."""
    array = np.random.default_rng(0).random((size, size), np.float32)
    tensor = torch.from_numpy(array)
    blocked = tensor.to_mkldnn()
    products = [
        lambda: tensor @ tensor,
        lambda: torch._C._nn.mkldnn_linear(blocked, blocked),
        lambda: array @ array,
    ]
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)


if __name__ == "__main__":
    job = Job.from_command_line()
    job.reply(value=peak_flops_per_second() if job.settings.get("peak") else flops_per_round(job))

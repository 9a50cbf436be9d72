"""The workloads' models and local training in PyTorch, for Flower, pfl and the bare loop."""

import torch
from job import BATCH_SIZE, SEED, Job, Rows
from torch import Tensor, nn
from torch.nn.functional import cross_entropy


class ChannelsSecond(nn.Module):
    """Turn Keras's layout into PyTorch's. A window becomes an image one pixel high."""

    def __init__(self, layout: torch.memory_format) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, x: Tensor) -> Tensor:
        images = x.unsqueeze(1) if x.dim() == 3 else x
        return images.permute(0, 3, 1, 2).contiguous(memory_format=self.layout)


class LastState(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.squeeze(2).permute(2, 0, 1))[0][-1]


class Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        hidden = nn.LayerNorm(width, 1e-3), nn.Linear(width, width), nn.GELU()
        super().__init__(*hidden, nn.Dropout(0.1), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _layers(name: str, inputs: int, classes: int) -> list[nn.Module]:
    if name == "mlp":
        return [nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, classes)]
    if name == "har-cnn":
        return [
            *(nn.Conv2d(inputs, 32, (1, 5)), nn.ReLU(), nn.MaxPool2d((1, 2))),
            *(nn.Conv2d(32, 64, (1, 5)), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            *(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, classes)),
        ]
    if name == "lenet5":
        return [
            *(nn.Conv2d(inputs, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, classes)),
        ]
    if name == "own_model:wide_cnn":
        return [
            *(nn.Conv2d(inputs, 64, (1, 3)), nn.ReLU(), nn.Conv2d(64, 64, (1, 3)), nn.ReLU()),
            *(nn.Dropout(0.5), nn.MaxPool2d((1, 2)), nn.Flatten()),
            *(nn.Linear(48 * 64, 100), nn.ReLU(), nn.Linear(100, classes)),
        ]
    if name == "own_model:conv_lstm":
        return [nn.Conv2d(inputs, 32, (1, 5), (1, 4)), nn.ReLU(), LastState(32, 64), nn.Linear(64, classes)]
    if name == "own_model:residual_mlp":
        head = nn.LayerNorm(128, 1e-3), nn.Linear(128, classes)
        return [nn.Linear(inputs, 128), Residual(128), Residual(128), *head]
    raise ValueError(f"No PyTorch version of {name}.")


def _initialise_like_keras(model: nn.Module) -> None:
    """So that accuracies after a few rounds can be compared."""
    for name, parameter in model.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
        elif "weight_hh" in name:
            nn.init.orthogonal_(parameter)
        elif parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
        if "bias_ih" in name:
            nn.init.ones_(parameter.data.chunk(4)[1])  # the forget gate


def build_model(job: Job) -> nn.Module:
    """Apply the job's settings to this process, and return the same initial model in every process."""
    torch.set_num_threads(job.settings["threads"])
    torch.manual_seed(SEED)
    row_shape, classes = job.dimensions()
    layout = torch.channels_last if job.settings.get("channels_last") else torch.contiguous_format
    first = [ChannelsSecond(layout)] if len(row_shape) > 1 else []
    model = nn.Sequential(*first, *_layers(job.model, row_shape[-1], classes))
    _initialise_like_keras(model)
    return model.to(memory_format=layout)


def shuffled(rows: Rows) -> tuple[Tensor, Tensor]:
    x, y = map(torch.from_numpy, rows)
    order = torch.randperm(len(y))
    return x.index_select(0, order), y.index_select(0, order)


def train_one_epoch(model: nn.Module, rows: Rows, learning_rate: float) -> None:
    """Plain SGD without `torch.optim`, which costs time at every step and a slow import."""
    parameters = list(model.parameters())
    x, y = shuffled(rows)
    for batch, labels in zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE)):
        gradients = torch.autograd.grad(cross_entropy(model(batch), labels), parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-learning_rate)


@torch.no_grad()
def flat_weights(model: nn.Module) -> Tensor:
    return torch.cat([parameter.reshape(-1) for parameter in model.parameters()])


@torch.no_grad()
def set_weights(model: nn.Module, weights: Tensor) -> None:
    parameters = list(model.parameters())
    for parameter, values in zip(parameters, weights.split([p.numel() for p in parameters])):
        parameter.copy_(values.view(parameter.shape))


@torch.no_grad()
def accuracy_of(weights: Tensor, model: nn.Module, job: Job) -> float:
    set_weights(model, weights)
    x, y = map(torch.from_numpy, job.test_rows())
    predicted = torch.cat([model.eval()(batch).argmax(1) for batch in x.split(512)])
    model.train()
    return (predicted == y).double().mean().item()

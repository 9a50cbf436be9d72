"""Flower's ClientApp. As an importable module, it keeps its data and model in each actor between rounds."""

import functools
import json
import os

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from job import Job, Rows
from torch_models import build_model, flat_weights, set_weights, train_one_epoch

JOB_VARIABLE = "RIVALS_JOB"


@functools.cache
def prepared() -> tuple[Job, list[Rows], torch.nn.Module]:
    job = Job(**json.loads(os.environ[JOB_VARIABLE]))
    return job, job.clients(), build_model(job)


def packed(model: torch.nn.Module) -> ArrayRecord:
    """One flat array, since Flower pays for each array in a message."""
    return ArrayRecord([flat_weights(model).numpy()])


def unpacked(arrays: ArrayRecord) -> torch.Tensor:
    return torch.from_numpy(arrays.to_numpy_ndarrays()[0])


def train(message: Message, context: Context) -> Message:
    job, clients, model = prepared()
    rows = clients[int(context.node_config["partition-id"])]
    set_weights(model, unpacked(message.content["arrays"]))
    train_one_epoch(model, rows, job.learning_rate)
    content = {"arrays": packed(model), "metrics": MetricRecord({"num-examples": len(rows[1])})}
    return Message(RecordDict(content), reply_to=message)


app = ClientApp()
app.train()(train)

"""A whole round as one graph. Where XLA runs the clients, an engine's Python would be a fifth of it."""

import dataclasses
from typing import Any

import tensorflow as tf

from tffu.engines.direct import Outcome, Round, State
from tffu.engines.scheduler import BLOCKS, Blocks, Cohort, blocks_of
from tffu.federated.local import Work, WorkType, open_rows
from tffu.models.stateless import call_unoptimized


def staged(round_: Round, work_type: WorkType) -> Round:
    """`round_` may do nothing with its clients but sum over them, since one graph serves any number."""
    graph = None

    def trace(state: State, cohort: Cohort) -> Any:
        def whole(state: State, work: Work, values: Any, blocks: Blocks, rate: tf.Tensor) -> Outcome:
            return round_(state, work, dataclasses.replace(cohort, values=values, blocks=blocks), rate)

        return tf.function(whole, autograph=False).get_concrete_function(
            tf.nest.map_structure(tf.TensorSpec.from_tensor, state),
            work_type.specs(),
            tf.nest.map_structure(open_rows, cohort.values),
            Blocks(tf.TensorSpec([None], tf.int32), tf.TensorSpec([BLOCKS, 2], tf.int32)),
            tf.TensorSpec([]),
        )

    def next_(state: State, work: Any, cohort: Cohort, rate: tf.Tensor) -> Outcome:
        nonlocal graph
        graph = graph or trace(state, cohort)
        arrays = map(tf.constant, tf.nest.flatten((cohort.values, blocks_of(cohort))))
        return call_unoptimized(graph, [*tf.nest.flatten((state, work)), *arrays, rate])

    return next_

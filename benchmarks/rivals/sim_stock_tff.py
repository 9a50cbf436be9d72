"""Stock TFF: `build_weighted_fed_avg` on TFF's own runtime, which starts its worker process."""

import os

import numpy as np
from job import BATCH_SIZE, SEED, Job, Laps, Rows


def main(job: Job) -> None:
    import own_model
    import tensorflow as tf
    import tensorflow_federated as tff

    from tffu.models.builtin import BUILDERS

    def batches(rows: Rows) -> tf.data.Dataset:
        """Shuffle row numbers and gather whole batches, which spares the pipeline its work for each row."""
        x, y = map(tf.constant, rows)
        if not job.settings["gather"]:
            return tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(y)).batch(BATCH_SIZE)
        order = tf.data.Dataset.range(len(y)).shuffle(len(y)).batch(BATCH_SIZE)
        return order.map(lambda batch: (tf.gather(x, batch), tf.gather(y, batch)))

    tff.backends.native.set_sync_local_cpp_execution_context(
        max_concurrent_computation_calls=job.settings["concurrent_calls"]
    )
    datasets, dimensions = [batches(rows) for rows in job.clients()], job.dimensions()
    build = BUILDERS.get(job.model) or getattr(own_model, job.model.removeprefix("own_model:"))
    tf.keras.utils.set_random_seed(SEED)
    process = tff.learning.algorithms.build_weighted_fed_avg(
        lambda: tff.learning.models.from_keras_model(
            build(*dimensions),
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=datasets[0].element_spec,
        ),
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(job.learning_rate),
        loop_implementation=tff.learning.LoopImplementation.DATASET_ITERATOR,
    )
    state, laps = process.initialize(), Laps()
    for _ in range(job.rounds):
        state = process.next(state, datasets).state
        if laps.end_round() == job.scored_round:
            scored = state.global_model_weights
    model = build(*dimensions)  # one built before TFF traced its own would no longer run
    scored.assign_weights_to(model)
    x, y = job.test_rows()
    logits = np.concatenate([model(x[start : start + 512]) for start in range(0, len(x), 512)])
    job.reply(seconds=laps.seconds, accuracy=float((logits.argmax(1) == y).mean()))


if __name__ == "__main__":
    job = Job.from_command_line()
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(job.settings["onednn"]))
    os.environ["TF_NUM_INTRAOP_THREADS"] = str(job.settings["threads"])
    os.environ["TF_NUM_INTEROP_THREADS"] = str(job.settings["inter_op_threads"])
    main(job)

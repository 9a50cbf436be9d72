"""Stock TFF programs, to be run unchanged in tffu's context and on TFF's own runtime.

As a script it runs them all on TFF's own runtime, which opens a port: start it with `run_confined` only.
"""

import collections
import pickle
import sys

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

SIZES, WIDTH, CLASSES, BATCH, RATE, PROXIMAL, ROUNDS = (37, 8, 70, 21), 5, 3, 16, 0.1, 0.5, 3
ITERATOR = {"loop_implementation": tff.learning.LoopImplementation.DATASET_ITERATOR}
algorithms, sgd = tff.learning.algorithms, tff.learning.optimizers.build_sgdm
at_clients = tff.FederatedType(np.float32, tff.CLIENTS)


def client_rows():
    generator = np.random.default_rng(0)
    return [
        (np.float32(generator.normal(at, size=(size, WIDTH))), generator.integers(CLASSES, size=size))
        for at, size in enumerate(SIZES)
    ]


def datasets():
    return [tf.data.Dataset.from_tensor_slices(rows).batch(BATCH) for rows in client_rows()]


def keras_model():
    def dense(units, seed, **options):
        start = tf.keras.initializers.GlorotUniform(seed)
        return tf.keras.layers.Dense(units, kernel_initializer=start, **options)

    return tf.keras.Sequential([dense(6, 1, activation="tanh", input_shape=(WIDTH,)), dense(CLASSES, 2)])


def model_fn():
    return tff.learning.models.from_keras_model(
        keras_model(),
        loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, WIDTH]), tf.TensorSpec([None], tf.int64)),
        metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
    )


def rounds(process, data=None):
    state = process.initialize()
    for _ in range(ROUNDS):
        output = process.next(state, datasets() if data is None else data)
        state = output.state
    return output


def fed_avg():
    return rounds(algorithms.build_weighted_fed_avg(model_fn, sgd(RATE), **ITERATOR))


def fed_prox():
    return rounds(algorithms.build_weighted_fed_prox(model_fn, PROXIMAL, sgd(RATE), **ITERATOR))


def fed_eval():
    return rounds(algorithms.build_fed_eval(model_fn))


def robust_fed_adam():
    server, robust = tff.learning.optimizers.build_adam(0.01), tff.learning.robust_aggregator(weighted=False)
    process = algorithms.build_unweighted_fed_avg(model_fn, sgd(RATE, 0.9), server, model_aggregator=robust)
    return rounds(process)


def fed_sgd():
    return rounds(algorithms.build_fed_sgd(model_fn))


def mime_lite():
    return rounds(algorithms.build_weighted_mime_lite(model_fn, sgd(RATE, 0.9)))


def k_means():
    points = [tf.data.Dataset.from_tensor_slices(x) for x, _ in client_rows()]
    return rounds(algorithms.build_fed_kmeans(2, (WIDTH,), random_seed=(1, 2)), points)


def operators():
    add = tff.tensorflow.computation(lambda a, b: a + b, np.float32, np.float32)
    negate = tff.tensorflow.computation(lambda a: -a, np.float32)

    @tff.federated_computation(at_clients, at_clients)
    def all_of(values, weights):
        return collections.OrderedDict(
            sum=tff.federated_sum(values),
            mean=tff.federated_mean(values),
            weighted=tff.federated_mean(values, weights),
            least=tff.federated_min(values),
            most=tff.federated_max(values),
            folded=tff.federated_aggregate(values, np.float32(0), add, add, negate),
            each=tff.federated_zip((tff.federated_map(negate, values), weights)),
            same=tff.federated_broadcast(tff.federated_sum(weights)),
        )

    return all_of(weights=[1.0, 0.0, 3.0], values=[1.0, 2.5, np.float32(4)])


def no_clients():
    double = tff.tensorflow.computation(lambda a: 2 * a, np.float32)
    return tff.federated_computation(lambda a: tff.federated_sum(tff.federated_map(double, a)), at_clients)(
        []
    )


def text_and_structures():
    kind = collections.OrderedDict(word=np.str_, words=tff.TensorType(np.str_, [None]), flag=np.bool_)
    echo = tff.tensorflow.computation(lambda given: (given, [tf.constant([1, 2]), ()]), tff.to_type(kind))
    return echo({"word": "a", "words": ["b", "c"], "flag": True}), tff.federated_computation(
        lambda: "hello"
    )()


def sequences():
    element = collections.OrderedDict(a=np.float32, b=np.int32)
    total = tff.tensorflow.computation(lambda so_far, one: so_far + one["a"], np.float32, element)
    swap = tff.tensorflow.computation(lambda one: collections.OrderedDict(a=-one["a"], b=one["b"]), element)

    @tff.federated_computation(tff.SequenceType(element))
    def folded(sequence):
        return tff.sequence_reduce(tff.sequence_map(swap, sequence), np.float32(0), total)

    listed = tf.data.Dataset.from_tensor_slices(collections.OrderedDict(a=[2.0, 4.0], b=[1, 3]))
    return folded(listed), tff.tensorflow.computation(lambda: tf.data.Dataset.range(3))()


def selection():
    row = tff.tensorflow.computation(lambda table, key: table[key], (np.float32, [3]), np.int32)
    total = tff.tensorflow.computation(lambda rows: rows.reduce(0.0, tf.add), tff.SequenceType(np.float32))

    @tff.federated_computation(tff.FederatedType((np.int32, [2]), tff.CLIENTS))
    def chosen(keys):
        largest, table = (tff.federated_value(a, tff.SERVER) for a in (np.int32(2), np.float32([1, 10, 100])))
        return tff.federated_map(total, tff.federated_select(keys, largest, table, row))

    return chosen([[0, 1], [2, 2]])


def lookup_tables():
    @tff.tensorflow.computation(tff.TensorType(np.str_, [None]))
    def code(words):
        known = tf.lookup.KeyValueTensorInitializer(words[:1], tf.constant([7]))
        return tf.lookup.StaticHashTable(known, -1).lookup(words)

    words = tff.FederatedType(tff.TensorType(np.str_, [None]), tff.CLIENTS)
    return tff.federated_computation(lambda a: tff.federated_map(code, a), words)([["a", "b"], ["b", "b"]])


ALL = (
    *(fed_avg, fed_prox, fed_eval, robust_fed_adam, fed_sgd, mime_lite, k_means),
    *(operators, no_clients, text_and_structures, sequences, selection, lookup_tables),
)


def leaves(value, path=""):
    """Each part of a result, containers included, as (path, type, value)."""
    kind = "Dataset" if isinstance(value, tf.data.Dataset) else type(value).__name__
    if hasattr(value, "__attrs_attrs__"):
        value = {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if not isinstance(value, dict | list | tuple | tff.structure.Struct | tf.data.Dataset):
        return [(path, kind, np.asarray(value))]
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return [(path, kind, None), *(leaf for key, part in parts for leaf in leaves(part, f"{path}/{key}"))]


if __name__ == "__main__":
    results = {}
    for scenario in ALL:
        try:
            results[scenario.__name__] = leaves(scenario())
        except Exception as error:
            results[scenario.__name__] = repr(error)
    with open(sys.argv[1], "wb") as file:
        pickle.dump(results, file)

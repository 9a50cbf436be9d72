"""Every use of TFF's non-public modules: reading a compiled computation, and converting types."""

import atexit
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff
from tensorflow.python.eager.context import anonymous_name
from tensorflow_federated.python.core.impl.context_stack.runtime_error_context import RuntimeErrorContext
from tensorflow_federated.python.core.impl.types import type_conversions
from tensorflow_federated.python.core.impl.utils import tensorflow_utils

from tffu.models.stateless import call_flat

_imports = itertools.count()
_TABLES = {
    f"{kind}V2": f"Anonymous{kind}"
    for kind in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
}
to_python = type_conversions.type_to_py_container
element_spec = type_conversions.type_to_tf_structure

# TFF's idle default context has a finaliser that raises if it runs during interpreter shutdown.
atexit.register(tff.framework.set_default_context, RuntimeErrorContext())


def dataset_of(elements: Any, element_type: tff.Type) -> tf.data.Dataset:
    return tensorflow_utils.make_data_set_from_elements(None, list(elements), element_type)


def leaves(type_: tff.Type | None) -> list[tff.Type]:
    if isinstance(type_, tff.StructType):
        return [leaf for part in type_ for leaf in leaves(part)]
    return [] if type_ is None else [type_]


@functools.cache
def spec_of(leaf: tff.Type) -> tf.TensorSpec:
    if isinstance(leaf, tff.SequenceType):
        return tf.TensorSpec([], tf.variant)
    return tf.TensorSpec(leaf.shape, tf.string if leaf.dtype.kind in "SU" else leaf.dtype)


def import_compiled(block: tff.framework.CompiledComputation) -> Callable[[Any], Any]:
    """A TensorFlow block as a function between nested tuples. It can be called from many threads."""
    if block.proto.WhichOneof("computation") != "tensorflow":
        raise NotImplementedError("tffu's context runs TensorFlow computations, not JAX ones.")
    proto, signature = block.proto.tensorflow, block.type_signature
    graph = tf.compat.v1.GraphDef()
    proto.graph_def.Unpack(graph)
    if proto.initialize_op:
        _initialize_first(graph, proto.initialize_op)
    _isolate(graph)
    inputs, outputs = list(_tensor_names(proto.parameter)), list(_tensor_names(proto.result))
    token = proto.session_token_tensor_name

    def imported(*arguments: tf.Tensor) -> list[tf.Tensor]:
        feeds = dict(zip(inputs, arguments))
        if token and _is_read(graph, token, outputs):
            feeds[token] = _session_token()
        return tf.graph_util.import_graph_def(graph, feeds, outputs, name="imported") if outputs else []

    function = tf.compat.v1.wrap_function(imported, [spec_of(leaf) for leaf in leaves(signature.parameter)])

    def call(argument: Any) -> Any:
        flat = tf.nest.flatten(argument) if inputs else []
        flat = [tf.data.experimental.to_variant(x) if isinstance(x, tf.data.Dataset) else x for x in flat]
        return _packed(signature.result, iter(call_flat(function, flat) or ()))

    return call


def _is_read(graph: Any, tensor: str, outputs: list[str]) -> bool:
    read = itertools.chain(outputs, *(node.input for node in graph.node))
    return tensor.split(":")[0] in {name.split(":")[0] for name in read}


def _session_token() -> tf.Tensor:
    """The raw operation ignores `tf.random.set_seed`, under which every computation would draw the same."""
    low, high = tf.constant(0, tf.int64), tf.constant(2**62, tf.int64)
    return tf.strings.as_string(
        tf.raw_ops.RandomUniformInt(shape=tf.zeros(0, tf.int32), minval=low, maxval=high)
    )


def _packed(type_: tff.Type, flat: Iterator[tf.Tensor]) -> Any:
    if isinstance(type_, tff.StructType):
        return tuple(_packed(part, flat) for part in type_)
    if isinstance(type_, tff.SequenceType):
        return tf.data.experimental.from_variant(next(flat), element_spec(type_.element))
    tensor = next(flat)
    return tensor if tf.executing_eagerly() else tf.ensure_shape(tensor, type_.shape)


def _tensor_names(binding: Any) -> Iterator[str]:
    kind = binding.WhichOneof("binding")
    if kind == "struct":
        for element in binding.struct.element:
            yield from _tensor_names(element)
    elif kind is not None:
        yield binding.tensor.tensor_name if kind == "tensor" else binding.sequence.variant_tensor_name


def _initialize_first(graph: Any, initializer: str) -> None:
    """Make every node wait for the variables' initialiser, except those that it needs itself."""
    inputs = {node.name: [name.lstrip("^").split(":")[0] for name in node.input] for node in graph.node}
    needed, waiting = set(), [initializer]
    while waiting:
        if (name := waiting.pop()) not in needed:
            needed.add(name)
            waiting += inputs[name]
    for node in graph.node:
        if node.name not in needed and node.op != "Placeholder":
            node.input.append(f"^{initializer}")


def _isolate(graph: Any) -> None:
    """Give each call its own variables and tables, and the graph's functions names of their own."""
    suffix = f"_tffu{next(_imports)}"
    library = graph.library.function
    names = {function.signature.name for function in library}
    for function in library:
        function.signature.name += suffix
    for gradient in graph.library.gradient:
        gradient.function_name += suffix
        gradient.gradient_func += suffix
    for node in itertools.chain(graph.node, *(function.node_def for function in library)):
        if node.op == "VarHandleOp":
            node.attr["shared_name"].s = anonymous_name().encode()
        elif node.op in _TABLES:
            node.op = _TABLES[node.op]
            for name in node.attr.keys() & {"container", "shared_name", "use_node_name_sharing"}:
                del node.attr[name]
        elif node.op in names:
            node.op += suffix
        for attribute in node.attr.values():
            for function in (attribute.func, *attribute.list.func):
                if function.name in names:
                    function.name += suffix

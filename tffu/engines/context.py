"""A TFF execution context that runs computations in this process: no worker and no port."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tffu.engines import lowering, tff_internals
from tffu.engines.intrinsics import Clients
from tffu.engines.scheduler import Cohort, PerClient
from tffu.models.stateless import restore_classes


class InProcessContext(tff.framework.SyncContext):
    """Runs any TFF computation written in TensorFlow, with clients side by side on threads.

    Values at the clients are lists, as in TFF, or a `Cohort`. `default_clients` is their number
    where no argument tells it. Inside a `tf.function`, a computation becomes part of that graph.
    Results are NumPy values, as in TFF; without `numpy` they stay tensors, on their device.
    """

    def __init__(self, default_clients: int = 0, *, numpy: bool = True) -> None:
        self._default_clients, self._numpy = default_clients, numpy

    def invoke(self, comp: Any, arg: Any) -> Any:
        # Kept on the computation: hashing one serialises it, and the lowering should die with it.
        if "_tffu_lowered" not in vars(comp):
            restore_classes()
            with tf.init_scope():
                comp._tffu_lowered = lowering.lower(comp.to_building_block())
        found: list[Clients] = []
        signature = comp.type_signature
        argument = None if signature.parameter is None else _ingest(arg, signature.parameter, found)
        if len({clients.size for clients in found}) > 1:
            raise ValueError(f"The arguments disagree on the number of clients: {[c.size for c in found]}.")
        clients = found[0] if found else Clients(self._default_clients)
        result = comp._tffu_lowered({lowering.CLIENTS: clients})(argument)
        return _emit(result, signature.result, clients, self._numpy and tf.executing_eagerly())


@contextlib.contextmanager
def in_process(default_clients: int = 0, *, numpy: bool = True) -> Iterator[None]:
    """Run the TFF computations called in this block in tffu's context."""
    try:
        with tff.framework.get_context_stack().install(InProcessContext(default_clients, numpy=numpy)):
            yield
    finally:
        restore_classes()


def use_in_process_context(default_clients: int = 0) -> None:
    """Make tffu's context TFF's default, for an existing script."""
    tff.framework.set_default_context(InProcessContext(default_clients))


def _ingest(value: Any, type_: tff.Type, found: list[Clients]) -> Any:
    if isinstance(value, PerClient):
        return value
    if isinstance(type_, tff.TensorType):
        spec = tff_internals.spec_of(type_)
        ready = isinstance(value, tf.Tensor) and value.dtype is spec.dtype
        tensor = value if ready else tf.convert_to_tensor(value, spec.dtype)
        if not spec.shape.is_compatible_with(tensor.shape):
            raise TypeError(f"Expected a tensor of type {type_}, not one of shape {tensor.shape}.")
        return tensor
    if isinstance(type_, tff.StructType):
        if len(parts := _parts(value, type_)) != len(type_):
            raise TypeError(f"Expected a structure of type {type_}, not one of {len(parts)} parts.")
        return tuple(_ingest(part, own, found) for part, own in zip(parts, type_))
    if isinstance(type_, tff.SequenceType):
        return _dataset(value, type_)
    if not isinstance(type_, tff.FederatedType):
        raise TypeError(f"tffu's context takes no argument of type {type_}.")
    if type_.all_equal:
        return _ingest(value, type_.member, found)
    if isinstance(value, Cohort):
        found.insert(0, Clients(len(value), value))
        return _ingest(value.spread(), type_.member, found)
    found.append(Clients(len(value)))
    return PerClient([_ingest(own, type_.member, found) for own in value])


def _dataset(value: Any, type_: tff.SequenceType) -> tf.data.Dataset:
    if not isinstance(value, tf.data.Dataset):
        return tff_internals.dataset_of(value, type_.element)
    given, wanted = map(tf.nest.flatten, (value.element_spec, tff_internals.element_spec(type_.element)))
    if len(given) != len(wanted) or not all(
        one.is_compatible_with(other) for one, other in zip(given, wanted)
    ):
        raise TypeError(f"Expected a data set of type {type_}, not one of {value.element_spec}.")
    return value


def _parts(value: Any, type_: tff.StructType) -> list[Any]:
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    elif hasattr(value, "__dataclass_fields__"):
        value = vars(value)
    if not isinstance(value, Mapping):
        return list(value)
    names = tff.structure.name_list(type_)
    if names and value.keys() != set(names):
        raise TypeError(f"Expected a structure of type {type_}, not one with the names {list(value)}.")
    return [value[name] for name in names] if names else list(value.values())


def _emit(value: Any, type_: tff.Type, clients: Clients, numpy: bool) -> Any:
    if isinstance(type_, tff.TensorType):
        return np.asarray(value)[()] if numpy else value
    if isinstance(type_, tff.FederatedType):
        if type_.all_equal:
            return _emit(value, type_.member, clients, numpy)
        return [_emit(own, type_.member, clients, numpy) for own in clients.each(value)]
    if not isinstance(type_, tff.StructType):
        return tff_internals.to_python(value, type_)
    parts = [_emit(part, own, clients, numpy) for part, own in zip(value, type_)]
    container = getattr(type_, "python_container", None)
    if hasattr(container, "_make"):  # TFF's general conversion is slow beside a small round
        return container._make(parts)  # type: ignore[union-attr]
    names = tff.structure.name_list_with_nones(type_)
    if container in (tuple, list) and not any(names):
        return container(parts)
    return tff_internals.to_python(tff.structure.Struct(zip(names, parts)), type_)

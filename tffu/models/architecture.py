"""A Keras architecture as JSON, and rebuilding one without running anything that the JSON names."""

import json
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from tffu.errors import InputError

_STOCK_MODULE = re.compile(r"keras(\.(layers|initializers|regularizers|constraints|activations)(\.\w+)?)?")
_STOCK_MODELS = {("keras.src.engine.functional", "Functional"), ("keras.src.engine.sequential", "Sequential")}
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_ARITHMETIC = re.compile(
    r"(math|nn|linalg|__operators__)\.\w+|cast|clip_by_value|concat|expand_dims|pad|reshape|split|stack"
    r"|compat\.v1\.(squeeze|transpose|shape|gather)"
)
_NAMING_KEYS = ("name", "inbound_nodes", "input_layers", "output_layers")
_NAMES_CODE = (
    "Lambda",
    "__lambda__",
    "TensorFlowOpLayer",
    "InstanceMethod",
    "InstanceProperty",
    "ClassMethod",
)


def describe(model: tf.keras.Model) -> dict[str, Any]:
    """The architecture, with layers renamed in order so that equal architectures are described alike."""
    described = json.loads(json.dumps(tf.keras.saving.serialize_keras_object(model), default=_plain))
    names: dict[str, str] = {}
    for part in _objects(described):
        part.pop("compile_config", None)
        if part["class_name"] == "__lambda__":  # bytecode, which has no place in a saved run
            part["config"] = {}
        if isinstance(part.get("config"), dict) and isinstance(name := part["config"].get("name"), str):
            names.setdefault(name, f"layer_{len(names)}")
    return _renamed(described, names)


def _renamed(node: Any, names: dict[str, str], naming: bool = False) -> Any:
    if isinstance(node, dict):
        return {key: _renamed(value, names, naming or key in _NAMING_KEYS) for key, value in node.items()}
    if isinstance(node, list):
        return [_renamed(item, names, naming) for item in node]
    return names.get(node, node) if naming and isinstance(node, str) else node


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        if "class_name" in node:
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from _objects(child)


def foreign_parts(described: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts that are not stock Keras, or that name code to run."""
    return [part for part in _objects(described) if not _is_stock(part)]


def _is_stock(part: dict[str, Any]) -> bool:
    module, name = part.get("module"), part["class_name"]
    if name in _OPERATION_LAYERS:
        stock = module == "keras.src.layers.core.tf_op_layer"
        return stock and bool(_ARITHMETIC.fullmatch(str(part["config"].get("function"))))
    if name in ("__tuple__", "__numpy__", "__tensor__", "__slice__", "__ellipsis__"):
        return True
    if name == "function":
        return module == "keras.activations" and str(part["config"]).isidentifier()
    # Lookup layers read any file that their configuration names.
    if name in _NAMES_CODE or not name.isidentifier() or name.endswith(("Lookup", "Vectorization")):
        return False
    return (module, name) in _STOCK_MODELS or bool(_STOCK_MODULE.fullmatch(str(module)))


def build(described: dict[str, Any]) -> tf.keras.Model:
    """The model described. Custom parts must already be registered with Keras: nothing is imported."""
    registered = tf.keras.saving.get_registered_object
    missing = {
        str(part["config"] if part["class_name"] == "function" else part["class_name"])[:60]
        for part in foreign_parts(described)
        if part["class_name"] in _NAMES_CODE + _OPERATION_LAYERS
        or not registered(part["config"] if part["class_name"] == "function" else part.get("registered_name"))
    }
    if missing:
        raise InputError(
            f"The run's model has custom parts ({', '.join(sorted(missing))}), and opening a run executes no "
            "code from it. Give the model again: --model package.module:function, or open_run(..., model=)."
        )
    return tf.keras.saving.deserialize_keras_object(described, safe_mode=True)

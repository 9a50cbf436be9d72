"""Turning a TFF computation's building blocks into Python closures.

A struct is a tuple, a value at the server is itself, and a value at the clients is the scheduler's.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_federated as tff
from tensorflow_federated import framework as blocks

from tffu.engines import scheduler, tff_internals
from tffu.engines.intrinsics import INTRINSICS, SUMS

Scope = dict[str, Any]
Lowered = Callable[[Scope], Any]
CLIENTS = "<clients>"  # no TFF reference can have this name


def lower(block: blocks.ComputationBuildingBlock) -> Lowered:
    """A function from the names in scope to the block's value."""
    match block:
        case blocks.Reference():
            return lambda scope: scope[block.name]
        case blocks.Selection():
            source, index = lower(block.source), block.as_index()
            return lambda scope: source(scope)[index]
        case blocks.Struct():
            parts = [lower(part) for part in block]
            return lambda scope: tuple(part(scope) for part in parts)
        case blocks.Literal():
            literal = tf.constant(block.value, tff_internals.spec_of(block.type_signature).dtype)
            return lambda scope: literal
        case blocks.CompiledComputation():
            compiled = tff_internals.import_compiled(block)
            return lambda scope: compiled
        case blocks.Intrinsic() if block.uri in SUMS:
            nothing = functools.partial(_zeros, block.type_signature.result.member)
            operator = INTRINSICS[block.uri]
            return lambda scope: (
                functools.partial(operator, scope[CLIENTS]) if scope[CLIENTS].size else nothing
            )
        case blocks.Intrinsic() if block.uri in INTRINSICS:
            return lambda scope: functools.partial(INTRINSICS[block.uri], scope[CLIENTS])
        case blocks.Lambda():
            result, name = lower(block.result), block.parameter_name
            return lambda scope: lambda argument: result({**scope, name: argument})
        case blocks.Call():
            function = lower(block.function)
            argument = (lambda scope: None) if block.argument is None else lower(block.argument)
            return lambda scope: function(scope)(argument(scope))
        case blocks.Block():
            return _lower_block(block)
    raise NotImplementedError(f"tffu's context cannot run {block.compact_representation()[:80]}.")


def _zeros(type_: tff.Type, argument: Any) -> Any:
    if isinstance(type_, tff.StructType):
        return tuple(_zeros(part, argument) for part in type_)
    return tf.zeros(type_.shape, type_.dtype)


def _lower_block(block: blocks.Block) -> Lowered:
    uses = _references(block)
    maps = {name: value for name, value in block.locals if _calls(value, "federated_map") and uses[name] == 1}
    fused = {
        name: value.argument.name
        for name, value in block.locals
        if _calls(value, "federated_sum") and getattr(value.argument, "name", None) in maps
    }
    steps = [
        (name, _sum_of_map(value, maps[fused[name]]) if name in fused else lower(value))
        for name, value in block.locals
        if name not in fused.values()
    ]
    result = lower(block.result)

    def run(scope: Scope) -> Any:
        scope = dict(scope)
        for name, step in steps:
            scope[name] = step(scope)
        return result(scope)

    return run


def _sum_of_map(summing: blocks.Call, mapping: blocks.Call) -> Lowered:
    """A sum that is the only use of a map: over a cohort, no client's result need ever be held."""
    argument, plain_sum = lower(mapping.argument), lower(summing.function)
    function = mapping.argument[0] if isinstance(mapping.argument, blocks.Struct) else None
    summed = None
    if isinstance(function, blocks.CompiledComputation):
        specs = [
            tff_internals.spec_of(leaf) for leaf in tff_internals.leaves(function.type_signature.parameter)
        ]
        summed = functools.cache(lambda compiled: scheduler.Summed(compiled, specs))

    def run(scope: Scope) -> Any:
        clients, (mapped, value) = scope[CLIENTS], argument(scope)
        if summed and clients.cohort and scheduler.is_stacked(value):
            return summed(mapped)(value, clients.cohort)
        return plain_sum(scope)(clients.map(mapped, value))

    return run


def _calls(block: blocks.ComputationBuildingBlock, uri: str) -> bool:
    return isinstance(block, blocks.Call) and getattr(block.function, "uri", None) == uri


def _references(block: blocks.ComputationBuildingBlock) -> collections.Counter[str]:
    own = [block.name] if isinstance(block, blocks.Reference) else []
    return sum(map(_references, block.children()), collections.Counter(own))

"""Recording an operation on the tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from shapegrad._core import batching
from shapegrad._core.batched import Level, is_batched, levels_of, sum_examples, summed_levels
from shapegrad._core.primitive import Call, Rule
from shapegrad._core.status import NEEDS_GRAD
from shapegrad._core.tape import Node, merge
from shapegrad._core.value import Value, Variable, alias, new_tensor, variable_of

if TYPE_CHECKING:
    from shapegrad._core.gradients import GradientStore

# An input that needs a gradient, its `vjp` rule, and the arguments that were saved for that rule.
Edge: TypeAlias = tuple[Variable, Rule, tuple[Any, ...]]


def record(call: Call, inputs: Sequence[Any], outputs: Sequence[Value]) -> None:
    """Gives the outputs their tape: the inputs' tapes, merged, and then this operation."""
    first, saved = outputs[0], inputs
    is_taped, is_reusable = first._status.is_taped, not first._status.is_transient
    if call.primitive.save or is_reusable:
        saved = _to_save(call, inputs)
    levels = levels_of(inputs) if is_batched(first) else None

    parents, operands, versions, sources, edges = [], [], [], [], []
    for x, vjp in zip(inputs, call.vjps):  # noqa: B905 (a strict zip is slow to make)
        if not isinstance(x, Value):
            continue
        operands.append((x._id, x._spec, x._status))
        if x._node is not None:
            parents.append(x._node)
        # A view skips the version check on its base, because it aliases it.
        if x._version is not None and x._version is not first._version:
            versions.append(x._version)
        if vjp is not None and x._status.needs_grad:
            rule, pick, constants, reads_output = vjp
            if levels and (shared := levels - levels_of([x])):
                rule = functools.partial(_summed, rule, call.primitive.shared_vjp, shared)
            ends = _saved_outputs(outputs) if reads_output else (None, None)
            edges.append((x._variable or variable_of(x), rule, pick((*saved, *ends, *constants))))
            sources.append(x._id)

    if not edges:  # no input needs a gradient, so the outputs only carry the tape on
        head = merge(parents) if is_taped else None
        for x in outputs:
            x._node, x._status = head, x._status.but(needs_grad=False)
        return

    ids = [first._id] if call.is_single else [x._id for x in outputs if x._status.needs_grad]
    # Unlike a nested function, a `partial` can be kept out of the garbage collector's scans.
    if call.joint_vjp is None and len(ids) == 1:
        closure = functools.partial(add_gradients, ids[0], edges)
    else:
        closure = functools.partial(_add_jointly, ids, edges, _joint(call, saved, outputs))
    node = Node(
        parents, call.name, closure, sources, ids, versions, is_reusable, operands, call.outputs
    )
    for x in outputs:
        x._node = node if is_taped or x._status.needs_grad else None
    if call.is_worth_recomputing and inputs[0]._version is None:
        needed = call.primitive.inputs_to_recompute(inputs)
        node.recompute = functools.partial(_evaluate_again, call, needed)


def add_gradients(output: int, edges: Sequence[Edge], grads: GradientStore) -> None:
    """An operation's closure: it applies each input's rule to the gradient of the output."""
    grad_out = grads.slots[output].value
    for variable, rule, saved in edges:
        slot = grads.try_alloc_for(variable)
        if slot is not None and (grad := rule(grad_out, *saved)) is not None:
            slot.add(grad, grad is not grad_out and not grad._is_view)


def _add_jointly(outputs: list[int], edges: list[Edge], joint: Rule, grads: GradientStore) -> None:
    """The closure where one rule gives the gradients of all inputs. Each edge picks its own."""
    given = [grads.get(output) for output in outputs]
    found = joint(given[0] if len(given) == 1 else given)
    for variable, rule, saved in edges:
        slot = grads.try_alloc_for(variable)
        if slot is not None and (grad := rule(found, *saved)) is not None:
            slot.add(grad, is_own=not grad._is_view and all(grad is not x for x in given))


def _summed(rule: Rule, at_once: Rule | None, levels: frozenset[Level], *arguments: object) -> Any:
    """The gradient of an input that the examples of a `vmap` share, summed over the examples."""
    if at_once and (term := at_once(summed_levels(levels), *arguments)) is not None:
        return term
    term = rule(*arguments)
    return None if term is None else sum_examples(term, levels)


def variables_of(node: Node) -> list[Variable] | None:
    """What the closure of a built-in operation gives gradients to; `None` for any other closure."""
    closure = node.backward
    if isinstance(closure, functools.partial) and closure.func in (add_gradients, _add_jointly):
        return [variable for variable, _, _ in closure.args[1]]
    return None


def _joint(call: Call, inputs: Sequence[Any], outputs: Sequence[Value]) -> Rule:
    if call.joint_vjp is None:
        return lambda grad_outs: grad_outs
    rule, pick, constants, _ = call.joint_vjp
    out, residual = _saved_outputs(outputs)
    everything = out, *(alias(x, x._status.but(is_taped=False), None) for x in outputs[1:])
    saved = pick((*inputs, out, residual, *constants, everything))
    return lambda grad_out: rule(grad_out, *saved)


def _to_save(call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
    if call.primitive.save:
        return call.primitive.save(*inputs)
    # An expression of a parameter does not keep the parameter alive, so that a module can tell
    # when nothing else does.
    return [
        alias(x, x._status, x._node) if isinstance(x, Value) and x._version else x for x in inputs
    ]


def _saved_outputs(outputs: Sequence[Value]) -> tuple[Value, Value | None]:
    """The `out` and the `residual` that a rule may read, without links to their node.

    A link would make a reference cycle. A higher-order pass needs none, because every gradient's
    tape already holds the whole tape of the loss.
    """
    last = outputs[-1]
    residual = None if len(outputs) == 1 else alias(last, last._status.but(is_taped=False), None)
    return alias(outputs[0], NEEDS_GRAD, None), residual


def _evaluate_again(call: Call, inputs: Sequence[Any]) -> Any:
    return batching.evaluate(call, inputs)[0]


def save_or_recompute(x: Value) -> Callable[[], Any]:
    """A function that returns `x`. It holds `x` only if the tape cannot cheaply make it again."""
    node = x._node
    if node is None or node.recompute is None or x._id not in node.outputs:
        saved = alias(x, x._status, node) if x._version else x
        return lambda: saved
    recompute, variable = node.recompute, variable_of(x)

    def recomputed() -> Value:
        twin = new_tensor(recompute(), variable.spec, NEEDS_GRAD)  # as in `_saved_outputs`
        twin._id, twin._variable = variable.id, variable
        return twin

    return recomputed

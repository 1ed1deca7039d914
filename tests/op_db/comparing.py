"""Holds an adapter's results and gradients to PyTorch's."""

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import shapegrad as sg

from .tables._adapting import UpTo

DTYPES = {
    torch.float64: sg.f64,
    torch.float32: sg.f32,
    torch.complex128: sg.c128,
    torch.complex64: sg.c64,
    torch.int64: sg.i64,
    torch.int32: sg.i32,
    torch.uint8: sg.u8,
    torch.bool: sg.bool_,
    torch.float16: sg.f16,
    torch.bfloat16: sg.bf16,
}

# An element may be off by this share of itself, plus a tenth of that share of the largest or of 1.
# Other dtypes must be equal. Even in `f64`, PyTorch has a few constants that were rounded to `f32`.
TOLERANCES = {"float64": 1e-7, "complex128": 1e-7, "float32": 1e-4, "complex64": 1e-4}


class MismatchError(AssertionError):
    def __init__(self, what, ours, theirs):
        super().__init__(f"another {what}: {ours}, and not {theirs}")


def compare(adapter, sample, inputs):
    """Raises `MismatchError`, or whatever the adapter does. `inputs` pairs the sample's tensors
    with PyTorch's."""
    actual = tree_leaves(adapter(*sample.args, **sample.kwargs))
    expected = tree_leaves(sample.expected)
    if isinstance(adapter, UpTo):
        actual, expected = (tree_leaves(adapter.invariant(*x)) for x in (actual, expected))
    if len(actual) != len(expected):
        raise MismatchError("number of results", len(actual), len(expected))
    results = [*zip(actual, expected, strict=True)]
    for i, (ours, theirs) in enumerate(results):
        _assert_close(f"result {i}", ours, theirs)
    if _differentiable(results):
        _compare_gradients(_differentiable(results), _differentiable(inputs))


def _differentiable(pairs):
    return [(ours, theirs) for ours, theirs in pairs if getattr(theirs, "requires_grad", False)]


def _compare_gradients(results, inputs):
    our_loss = their_loss = 0
    for ours, theirs in results:
        upstream = torch.randn_like(theirs).to(torch.promote_types(theirs.dtype, torch.float64))
        their_loss += (theirs * upstream).real.sum()
        upstream = sg.tensor(upstream.numpy())
        our_loss += (ours.astype(upstream.dtype) * upstream).sum().real
    expected = torch.autograd.grad(their_loss, [x for _, x in inputs], materialize_grads=True)
    grads = our_loss.backward() if our_loss.requires_grad else {}
    for i, ((x, _), theirs) in enumerate(zip(inputs, expected, strict=True)):
        _assert_close(f"gradient {i}", grads[x] if x in grads else sg.zeros_like(x), theirs)


def _assert_close(what, ours, theirs):
    if not isinstance(theirs, torch.Tensor):
        if type(ours) is not type(theirs) or ours != theirs:
            raise MismatchError(what, ours, theirs)
        return
    if not isinstance(ours, sg.Tensor):
        raise MismatchError("type", type(ours).__name__, "a tensor")
    if ours.shape != theirs.shape:
        raise MismatchError(f"shape of {what}", ours.shape, tuple(theirs.shape))
    if theirs.dtype is torch.bfloat16:  # which PyTorch cannot hand to NumPy
        actual, expected = ours.detach().astype(sg.f32).numpy(), theirs.float().numpy(force=True)
    else:
        actual, expected = ours.detach().numpy(), theirs.to_dense().numpy(force=True)
    same = np.asarray(actual == expected)
    if not same.all() and (tolerance := TOLERANCES.get(expected.dtype.name)):
        with np.errstate(all="ignore"):
            floor = tolerance / 10 * np.abs(expected[np.isfinite(expected)]).max(initial=1)
            same = np.isclose(actual, expected, tolerance, floor, equal_nan=True)
    if not same.all():
        raise MismatchError(what, actual[~same][:4], expected[~same][:4])
    if ours.dtype is not DTYPES[theirs.dtype]:
        raise MismatchError("dtype", ours.dtype.__name__, theirs.dtype)

"""Runs an entry's samples through PyTorch and through an adapter.

Importing the database freezes PyTorch's flags and loads another profile of Hypothesis, and drawing
a sample seeds the global generators. So the tests import this module only in a process of its own.
"""

import copy
import re
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map

import shapegrad as sg

from .comparing import DTYPES, MismatchError, compare
from .reasons import ALLOWANCES, DIFFERENCES, REFUSALS, Sample
from .tables import DIRECT
from .tally import Tally

ENTRIES = {entry.full_name: entry for entry in op_db}

SAMPLED = [theirs for theirs, ours in DTYPES.items() if ours not in (sg.f16, sg.bf16)]
DIFFERENTIATED = {torch.float64, torch.complex128}

RENAMED = {"dim": "axis", "keepdim": "keepdims"}
WITHOUT_EFFECT = {"device", "requires_grad", "memory_format", "layout"}


def run(name, adapter):
    """Judges every sample of an entry, in each dtype that both libraries have."""
    entry, tally = ENTRIES[name], Tally()
    with warnings.catch_warnings(action="ignore"):
        differentiated = DIFFERENTIATED & {*entry.supported_backward_dtypes("cpu")}
        for dtype in [dtype for dtype in SAMPLED if entry.supports_dtype(dtype, "cpu")]:
            for theirs in entry.sample_inputs("cpu", dtype, requires_grad=dtype in differentiated):
                _judge(entry, adapter, theirs, DTYPES[dtype], tally)
        if name in DIRECT and entry.error_inputs_func:
            for mistake in entry.error_inputs("cpu"):
                _judge_mistake(name, adapter, mistake.sample_input, tally)
    return tally


def _judge(entry, adapter, theirs, dtype, tally):
    sample = _convert(entry.full_name, dtype, theirs)
    sample.expected = entry(theirs.input, *theirs.args, **theirs.kwargs)
    is_trivial = all(x.numel() < 2 for x in _tensors(_arguments(theirs), sample.expected))
    ours = [x for x in tree_leaves([sample.args, sample.kwargs]) if isinstance(x, sg.Tensor)]
    try:
        with warnings.catch_warnings(action="error"):
            compare(adapter, sample, [*zip(ours, _tensors(_arguments(theirs)), strict=True)])
    except Exception as error:
        reasons = DIFFERENCES if isinstance(error, MismatchError) else REFUSALS
        tally.add(dtype, _explain(reasons, sample, error, tally), is_trivial)
    else:
        tally.add(dtype, None, is_trivial)
        tally.differentiated += any(x.requires_grad for x in _tensors(sample.expected))


def _judge_mistake(name, adapter, theirs, tally):
    """What PyTorch rejects, we must reject too, in a message that names an operation."""
    tensors = _tensors(_arguments(theirs))
    if "out" in theirs.kwargs or not all(
        x.dtype in DTYPES and x.is_cpu and x.ndim <= 64 for x in tensors
    ):
        return  # a mistake that cannot be made here
    if isinstance(ENTRIES[name], BinaryUfuncInfo) and len(tensors) < 2:
        return  # a number as an operand, which is no mistake here
    sample = _convert(name, sg.f32, theirs)
    try:
        adapter(*sample.args, **sample.kwargs)
    except Exception as error:
        if re.match(r"[\w.]+: ", str(error)):
            tally.rejected += 1
        else:
            _explain(REFUSALS, sample, error, tally)
    else:
        _explain(ALLOWANCES, sample, MismatchError("outcome", "a result", "an error"), tally)


def _explain(reasons, sample, error, tally):
    for reason in reasons:
        if reason.holds(sample, error):
            return reason.text
    tally.failures.append(f"{sample}\n    {type(error).__name__}: {error}")
    return "FAILED"


def _arguments(theirs):
    kwargs = {RENAMED.get(k, k): v for k, v in theirs.kwargs.items() if k not in WITHOUT_EFFECT}
    return (theirs.input, *theirs.args), kwargs


def _tensors(*trees):
    return [x for x in tree_leaves(trees) if isinstance(x, torch.Tensor)]


def _convert(name, dtype, theirs):
    def ours(x):
        if isinstance(x, torch.dtype):
            return DTYPES.get(x, x)
        if not isinstance(x, torch.Tensor):
            return tuple(x) if isinstance(x, torch.Size) else x
        # The strides are kept, but not the memory, since PyTorch updates some arguments in place.
        converted = sg.from_dlpack(copy.deepcopy(x.detach().resolve_conj().resolve_neg()))
        return converted.trace() if x.requires_grad else converted

    return Sample(name, dtype, *tree_map(ours, _arguments(theirs)))

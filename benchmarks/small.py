"""What an operation costs beyond its arithmetic: each one on 8x8 tensors, beside PyTorch."""

import functools
import importlib
import itertools
import statistics
import timeit
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import processes, show

CALLS = 100  # in one measurement. The libraries take turns, and the quickest of each counts.

_UNARY = """abs square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sin cos tanh erf relu
sigmoid sign floor ceil round trunc isnan isinf isfinite nan_to_num sum prod mean max min norm
argmax argmin flatten tril triu"""
_ALIKE = """
a + b; a - b; a * b; a / b; a ** b; a % b; a + v; a * 2; 1 - a; a ** 2; -a; a @ b; a @ v
a > b; a == b; a > 0; mask & mask; ~mask; ids + ids; ids * 2; mask.any(); mask.all()
a.maximum(b); a.minimum(b); a.clip(0.7, 1.5); lib.where(mask, a, b); a.masked_fill(mask, 0.0)
a.isclose(b); a.sum(0); a.sum(1); a.mean(1); a.argmax(1); a.logsumexp(1); a.var(1); a.std(1)
a.softmax(1); a.log_softmax(1); a.cumsum(1); a.sort()[0]; a.topk(3)[0]
a.T; a.transpose(0, 1); a.permute((1, 0)); a.reshape((4, 16)); a.unsqueeze(0); column.squeeze(1)
v.broadcast_to((8, 8)); a.flip(0); a.roll(1, 0); a.tile((2, 1)); a.T.contiguous()
lib.concat([a, b]); lib.stack([a, b]); lib.outer(v, v); lib.einsum('ij,jk->ik', a, b)
a[1]; a[-1]; a[1, 2]; a[2:4]; a[:, 2:4]; a[:, 1]; a[..., None]; a[ids]; a[ids, ids]; a[mask]
a.narrow(1, 2, 3); a.index_select(0, ids); a.gather(1, grid); a.index_add(0, ids, b)
a.scatter_add(1, grid, b); a.detach(); lib.zeros((8, 8)); lib.ones_like(a); lib.arange(8)
lib.eye(8); lib.randn((8, 8)); lib.rand((8, 8))
nn.linear(a, b, v); nn.layer_norm(a, (8,), v, v); nn.dropout(a, 0.1); nn.embedding(ids, a)
nn.cross_entropy(a, ids); nn.mse_loss(a, b); nn.l1_loss(a, b); nn.huber_loss(a, b)
nn.conv2d(image, kernel); nn.max_pool2d(image, 2); nn.avg_pool2d(image, 2)
a.clip(min=0.7); a.clip(max=1.5); a.var(0); a.prod(1); a.cumsum(0); a.softmax(0); a.roll(1)
ids << 2; ids // 2; ids % 2; ids.sum(); ids.max(); mask.sum(); grid.sort()[0]
a[:, ids]; a[..., ids]
lib.einsum('ii', a); lib.randn_like(a); lib.randint(0, 8, (8, 8)); lib.linspace(0, 1, 8)
a.multinomial(1); a.multinomial(3)
a.prelu(v); nn.smooth_l1_loss(a, b); nn.kl_div(a, b, reduction='sum')
nn.rms_norm(a, (8,), v); nn.batch_norm(a, None, None, v, v, training=True)
nn.conv_transpose2d(image, kernel); nn.avg_pool2d(image, 3, ceil_mode=True)
"""
# Ours, and PyTorch's spelling.
OPERATIONS = {
    **{f"a.{name}()": f"a.{name}()" for name in _UNARY.split()},
    **{x: x for line in _ALIKE.strip().splitlines() for x in line.split("; ")},
    **{f"a.{name}()": f"nn.{name}(a)" for name in ("gelu", "silu", "softplus", "leaky_relu")},
    "a // b": "a.div(b, rounding_mode='floor')",
    "a.max(1)": "a.amax(1)",
    "a.copy()": "a.clone()",
    "a.astype(lib.f64)": "a.double()",
    "a.split(2)[0]": "a.chunk(2)[0]",
    "a.repeat(2, axis=0)": "a.repeat_interleave(2, 0)",
    "a.pad(1)": "nn.pad(a, (1, 1, 1, 1))",
    "image.pad(((0, 0), (0, 0), (1, 1), (1, 1)), 'reflect')": "nn.pad(image, (1,) * 4, 'reflect')",
    "nn.upscale2d(image, 2)": "nn.interpolate(image, None, 2)",
    "nn.upscale2d(image, 2, 'bilinear')": "nn.interpolate(image, None, 2, 'bilinear')",
    "a.norm(0)": "lib.linalg.vector_norm(a, 2, 0)",
    "a.norm(1, ord=1)": "lib.linalg.vector_norm(a, 1, 1)",
    "a.astype(lib.i64)": "a.long()",
    "ids.one_hot(8)": "nn.one_hot(ids, 8)",
    "nn.attention(a, b, b)": "nn.scaled_dot_product_attention(a, b, b)",
    "nn.bce_with_logits(a, b)": "nn.binary_cross_entropy_with_logits(a, b)",
}


@functools.cache
def _functions(library: str, source: str) -> list[Callable[[], object]]:
    """The operation with no tape, and then with the backward pass of its sum, if it has one."""
    lib, rng = importlib.import_module(library), np.random.default_rng(0)
    shapes = {"a": (8, 8), "b": (8, 8), "v": (8,), "column": (8, 1)}
    shapes |= {"image": (1, 1, 8, 8), "kernel": (1, 1, 3, 3)}
    floats = {k: lib.tensor(rng.uniform(0.5, 2, x).astype(np.float32)) for k, x in shapes.items()}
    names: dict[str, Any] = {"lib": lib, "nn": getattr(lib.nn, "functional", lib.nn)}
    names |= {k: lib.tensor(rng.integers(0, 8, x)) for k, x in (("ids", 8), ("grid", (8, 8)))}
    names["mask"] = lib.tensor(rng.random((8, 8)) < 0.5)
    traced = {
        k: x.clone().requires_grad_() if library == "torch" else x.trace()
        for k, x in floats.items()
    }
    functions = [eval(f"lambda: {source}", names | floats)]
    if eval(source, names | traced).requires_grad:
        functions.append(eval(f"lambda: ({source}).sum().backward()", names | traced))
    return functions


def _microseconds(library: str, threads: int, source: str) -> list[float]:
    importlib.import_module(library).set_num_threads(threads)
    return [
        1e6 * min(timeit.repeat(f, number=CALLS, repeat=3)) / CALLS
        for f in _functions(library, source)
    ]


def run(options: Namespace) -> None:
    chosen = [pair for pair in OPERATIONS.items() if options.matching in pair[0]]
    turns: dict[str, list[list[list[float]]]] = {ours: [] for ours, _ in chosen}
    with processes(("shapegrad", "torch")) as both:
        for _, sources in itertools.product(range(options.rounds), chosen):
            pairs = zip(both, sources, strict=True)
            turn = [both[x].call(_microseconds, x, options.threads, y) for x, y in pairs]
            turns[sources[0]].append(turn)
    rows, ratios = [], list[list[float]]([[], []])
    for source, times in turns.items():
        cells = [f"`{source}`"]
        for own, peer, column in zip(*np.min(times, axis=0), ratios, strict=False):
            column.append(peer / own)
            cells += [f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.2f}"]
        rows.append(cells + [""] * (7 - len(cells)))
    header = ["operation", "no tape", "PyTorch", "ratio", "with backward", "PyTorch", "ratio"]
    show("Microseconds an operation on 8x8 tensors, and PyTorch's time over ours.", header, rows)
    summary = [
        [
            name,
            str(len(x)),
            str(sum(ratio < 1 for ratio in x)),
            f"{min(x):.2f}",
            f"{statistics.median(x):.2f}",
        ]
        for name, x in zip(header[1::3], ratios, strict=True)
        if x
    ]
    show("The same ratios.", ["", "operations", "below 1", "lowest", "median"], summary)

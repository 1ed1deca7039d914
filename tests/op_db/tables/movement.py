import itertools

import shapegrad as sg

from ._adapting import adjoint, along


def _expand(x, shape):
    sizes = (None,) * (len(shape) - x.ndim) + x.shape
    return x.broadcast_to(
        tuple(old if new == -1 else new for old, new in zip(sizes, shape, strict=True))
    )


def _pad(x, widths, mode="constant", value=0):
    pairs = [*zip(widths[::2], widths[1::2], strict=True)]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    if mode == "constant":
        return x.pad(pairs, constant_values=value)
    return x.pad(pairs, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def _split_every(x, size, axis=0):
    whole, rest = divmod(x.shape[axis], size)
    return x.split((size,) * whole + (rest,) * (rest > 0), axis)


def _chunk(x, n, axis=0):
    return _split_every(x, -(-x.shape[axis] // n), axis)


def _split_at(x, places, axis=0):
    places = places.tolist() if isinstance(places, sg.Tensor) else places
    if isinstance(places, int):
        size, longer = divmod(x.shape[axis], places)
        return x.split((size + 1,) * longer + (size,) * (places - longer), axis)
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *places, None])]


def _at_least(ndim, x):
    if not isinstance(x, sg.Tensor):
        return [_at_least(ndim, part) for part in x]
    if ndim == 3 and x.ndim < 3:
        return _at_least(2, x)[..., None]
    return x[(None,) * (ndim - x.ndim)]


def _sum_to_size(x, *shape):
    shape = shape[0] if isinstance(shape[0], tuple | list) else shape
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(i for i, size in enumerate(shape) if size == 1), keepdims=True)


def _rot90(x, k=1, axes=(0, 1)):
    for _ in range(k % 4):
        x = x.flip(axes[1]).transpose(*axes)
    return x


def _windows(x, axis, size, step):
    index = sg.arange(0, x.shape[axis] - size + 1, step)[:, None] + sg.arange(size)[None]
    return sg.moveaxis(x.index_select(axis, index), axis % x.ndim + 1, -1)


def _diagonal(x, offset=0, dim1=0, dim2=1):
    return x.diagonal(offset, dim1, dim2)


def _diag_embed(x, offset=0, dim1=-2, dim2=-1):
    size = x.shape[-1] + abs(offset)
    i = sg.arange(x.shape[-1])
    square = sg.zeros((*x.shape[:-1], size, size), x.dtype)
    filled = square.at[..., i + max(-offset, 0), i + max(offset, 0)].set(x)
    return sg.moveaxis(filled, (-2, -1), (dim1, dim2))


def _block_diag(*blocks):
    blocks = _at_least(2, blocks)
    ends = [*itertools.accumulate(block.shape[1] for block in blocks)]
    margins = [(end - b.shape[1], ends[-1] - end) for b, end in zip(blocks, ends, strict=True)]
    return sg.concat([b.pad([(0, 0), m]) for b, m in zip(blocks, margins, strict=True)])


def _cartesian_prod(*vectors):
    columns = [grid.flatten() for grid in sg.meshgrid(*vectors, indexing="ij")]
    return sg.stack(columns, 1) if len(columns) > 1 else columns[0]


# Each of these has a second entry, which differs only in giving a copy.
_VIEWS = {
    "view": sg.reshape,
    "expand": _expand,
    "permute": sg.permute,
    "transpose": sg.transpose,
    "t": lambda x: x.T,
    "squeeze": sg.squeeze,
    "unsqueeze": sg.unsqueeze,
    "narrow": sg.narrow,
    "diagonal": _diagonal,
    "unbind": sg.unstack,
    "split_with_sizes": sg.split,
}
_CONVERSIONS = {
    "bool": sg.bool_,
    "byte": sg.u8,
    "int": sg.i32,
    "long": sg.i64,
    "half": sg.f16,
    "bfloat16": sg.bf16,
    "float": sg.f32,
    "double": sg.f64,
    "cfloat": sg.c64,
    "cdouble": sg.c128,
}

DIRECT = {
    **_VIEWS,
    **{f"{name}_copy": adapter for name, adapter in _VIEWS.items()},
    **{name: lambda x, to=dtype: x.astype(to) for name, dtype in _CONVERSIONS.items()},
    "clone": sg.copy,
    "contiguous": sg.contiguous,
    "reshape": sg.reshape,
    "reshape_as": lambda x, other: x.reshape(other.shape),
    "view_as": lambda x, other: x.reshape(other.shape),
    "ravel": sg.flatten,
    "flatten": lambda x, start_dim=0, end_dim=-1: x.flatten(start_dim, end_dim),
    "unflatten": lambda x, axis, sizes: sg.nn.Unflatten(axis, sizes)(x),
    "squeeze.multiple": sg.squeeze,
    "broadcast_to": sg.broadcast_to,
    "expand_as": lambda x, other: x.broadcast_to(other.shape),
    "T": lambda x: x.T,
    "mT": lambda x: x.transpose(-2, -1),
    "movedim": sg.moveaxis,
    "flip": lambda x, dims: x.flip(dims),
    "fliplr": lambda x: x.flip(1),
    "flipud": lambda x: x.flip(0),
    "roll": sg.roll,
    "tril": sg.tril,
    "triu": sg.triu,
    "diag": sg.diag,
    "linalg.diagonal": lambda x, offset=0, dim1=-2, dim2=-1: x.diagonal(offset, dim1, dim2),
    "cat": sg.concat,
    "stack": sg.stack,
    "split.list_args": sg.split,
    "tile": sg.tile,
    "repeat": sg.tile,
    "repeat_interleave": lambda x, repeats, axis=None, output_size=None: x.repeat(
        repeats, axis=axis
    ),
    "meshgrid.variadic_tensors": sg.meshgrid,
    "meshgrid.list_of_tensors": lambda vectors, indexing: sg.meshgrid(*vectors, indexing=indexing),
    "constant_pad_nd": lambda x, widths, value=0: _pad(x, widths, value=value),
    "nn.functional.pad.constant": _pad,
    "nn.functional.pad.reflect": _pad,
    "nn.functional.pad.replicate": _pad,
    "nn.functional.pad.replicate_negative": _pad,
    "nn.functional.pad.circular": _pad,
}

COMPOSED = {
    "H": lambda x: x.T.conj(),
    "mH": adjoint,
    "split": _split_every,
    "unsafe_split": _split_every,
    "chunk": _chunk,
    "unsafe_chunk": _chunk,
    "tensor_split": _split_at,
    "hsplit": lambda x, places: _split_at(x, places, min(1, x.ndim - 1)),
    "vsplit": _split_at,
    "dsplit": lambda x, places: _split_at(x, places, 2),
    "atleast_1d": lambda x: _at_least(1, x),
    "atleast_2d": lambda x: _at_least(2, x),
    "atleast_3d": lambda x: _at_least(3, x),
    "hstack": lambda parts: sg.concat(parts, min(1, parts[0].ndim - 1)),
    "vstack": lambda parts: sg.concat(_at_least(2, parts)),
    "dstack": lambda parts: sg.concat(_at_least(3, parts), 2),
    "column_stack": lambda parts: sg.concat(
        [x if x.ndim > 1 else x.reshape((-1, 1)) for x in parts], 1
    ),
    "sum_to_size": _sum_to_size,
    "rot90": _rot90,
    "unfold": _windows,
    "unfold_copy": _windows,
    "diagflat": lambda x, offset=0: sg.diag(x.flatten(), offset),
    "diag_embed": _diag_embed,
    "block_diag": _block_diag,
    "cartesian_prod": _cartesian_prod,
}

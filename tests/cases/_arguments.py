"""Shapes and options that many rows share."""

M, V, CUBE = (3, 19), (19,), (2, 3, 5)
BROADCASTS = [(M, M), (M, V), (V, M), ((3, 1), (1, 19)), ((), M), ((2, 3, 4, 5), (3, 1, 1))]
AXES = [
    "",
    "axis=0",
    "axis=-1",
    "axis=1, keepdims=True",
    "axis=(0, 2)",
    "axis=(1, 2), keepdims=True",
]


IMAGES, FILTERS = (2, 4, 5, 6), (6, 4, 3, 2)
REDUCTIONS = ("", "reduction='sum'", "reduction='none'")


def torch_axes(axes):
    return axes.replace("axis", "dim").replace("keepdims", "keepdim")


def every_axis(axes):
    return torch_axes(axes) or "dim=(0, 1, 2)"

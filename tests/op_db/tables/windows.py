from shapegrad import nn

from ._adapting import UpTo, first


def _max_pool(pool):
    """We give no indices, so the maxima alone are compared."""
    return UpTo(first, lambda *args, return_indices=False, **options: pool(*args, **options))


def _adaptive_max_pool(pool):
    return UpTo(first, lambda x, output_size, return_indices=False: pool(x, output_size))


def _avg_pool2d(x, kernel_size, stride=None, padding=0, *others, **options):
    """PyTorch also reads an empty stride as none, and repeats a padding of one element."""
    padding = padding[0] if isinstance(padding, tuple) and len(padding) == 1 else padding
    return nn.avg_pool2d(
        x, kernel_size, None if stride == () else stride, padding, *others, **options
    )


def _grid_sampler(x, grid, mode, padding, align_corners):
    mode, padding = (
        ("bilinear", "nearest", "bicubic")[mode],
        ("zeros", "border", "reflection")[padding],
    )
    return nn.grid_sample(x, grid, mode, padding, align_corners)


def _channel_shuffle(x, groups):
    grouped = x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return grouped.transpose(1, 2).flatten(1, 2)


def _in_each_dimension(name, adapt=lambda f: f):
    return {f"nn.functional.{name}{n}d": adapt(getattr(nn, f"{name}{n}d")) for n in (1, 2, 3)}


DIRECT = {
    **_in_each_dimension("conv"),
    **_in_each_dimension("conv_transpose"),
    **_in_each_dimension("avg_pool"),
    **_in_each_dimension("max_pool", _max_pool),
    **_in_each_dimension("adaptive_avg_pool"),
    **_in_each_dimension("adaptive_max_pool", _adaptive_max_pool),
    "nn.functional.avg_pool2d": _avg_pool2d,
    "nn.functional.unfold": nn.unfold,
    "nn.functional.grid_sample": nn.grid_sample,
    "grid_sampler_2d": _grid_sampler,
    **{
        f"nn.functional.interpolate.{mode}": nn.interpolate
        for mode in [
            "nearest",
            "linear",
            "bilinear",
            "bicubic",
            "trilinear",
            "nearest-exact",
            "area",
        ]
    },
    "nn.functional.upsample_nearest": nn.interpolate,
    "nn.functional.upsample_bilinear": lambda x, **to: nn.interpolate(
        x, **to, mode="bilinear", align_corners=True
    ),
    "nn.functional.pixel_shuffle": nn.pixel_shuffle,
    "nn.functional.pixel_unshuffle": nn.pixel_unshuffle,
}

COMPOSED = {
    "nn.functional.channel_shuffle": _channel_shuffle,
}

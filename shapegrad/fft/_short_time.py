"""The short-time Fourier transform."""

from __future__ import annotations

from typing import Any, Literal

from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.create import ones
from shapegrad._ops.join import concat
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.symbols import differ, is_below
from shapegrad._types.annotations import AnyShape, AnyTensor, D, Tensor
from shapegrad.fft._one_axis import resized, transform

__all__ = ["stft"]

_PAD_MODES: dict[str, Any] = {"reflect": "reflect", "constant": "constant"}
_PAD_MODES |= {"replicate": "edge", "circular": "wrap"}


def stft(
    x: Tensor[Any, Any, D, Any],
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor[Any, Any, D, Any] | None = None,
    center: bool = True,
    pad_mode: Literal["reflect", "constant", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Tensor[AnyShape, Any, D, Any]:
    """Computes the short-time Fourier transform: the spectrum of each overlapping frame.

    Args:
        x: A `Float` or `Complex` signal, of shape `(..., samples)`.
        n_fft: The length of a frame.
        hop_length: The distance between two frames: `n_fft // 4` if left out.
        win_length: The length of the window: `n_fft` if left out.
        window: A tensor of shape `(win_length,)`, by which the middle of each frame is multiplied.
            The rest of the frame counts as zero. Without it, the window is all ones.
        center: Whether to pad each end by `n_fft // 2`, so that frame `t` is centred on the
            sample `t * hop_length`.
        pad_mode: `"reflect"` mirrors the signal, `"constant"` pads it with zeros, `"replicate"`
            repeats its ends, and `"circular"` wraps it around.
        normalized: Whether to divide by the square root of `n_fft`.
        onesided: Whether to leave out the negative frequencies, the default for a real signal.
        return_complex: It is accepted because PyTorch requires it, and must be `True`.

    Returns:
        A `Complex` tensor of `(..., frequencies, frames)`. It has `n_fft // 2 + 1` frequencies if
        one-sided, and else `n_fft`; and `1 + (padded samples - n_fft) // hop_length` frames.

    >>> sg.fft.stft(sg.ones((2, 1000)), 64, 10).shape
    (2, 33, 101)
    """
    op, spec = "stft", checked_tensor("stft", x)._spec
    dtypes.inexact(op, spec.dtype)
    if not arguments.flag(op, "return_complex", return_complex):
        raise ValueError("stft: the result is always complex: take its .real and .imag")
    samples = spec.shape[shapes.axis_index(op, spec.shape, -1)]
    n_fft = _positive("n_fft", n_fft)
    hop = _positive("hop_length", n_fft // 4 if hop_length is None else hop_length)
    if pad_mode not in _PAD_MODES:
        raise ValueError(f"stft: pad_mode must be one of {', '.join(_PAD_MODES)}, got {pad_mode!r}")
    if arguments.flag(op, "center", center):
        if pad_mode == "reflect" and is_below(samples, n_fft // 2 + 1):
            raise ShapeError(
                f"stft: {samples} samples are too few to reflect for n_fft={n_fft}: "
                "pass pad_mode='constant', or a smaller n_fft"
            )
        x = x.pad([(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], _PAD_MODES[pad_mode])
    frames = bind(_FRAMES, x, name=op, size=n_fft, hop=hop)
    if window is not None or win_length is not None:
        frames = frames * _full_window(x, window, win_length, n_fft)

    is_complex = frames._spec.is_complex
    is_half = not is_complex if onesided is None else arguments.flag(op, "onesided", onesided)
    if is_half and is_complex:
        raise DTypeError("stft: a complex signal has no one-sided spectrum: drop onesided=True")
    is_unitary = arguments.flag(op, "normalized", normalized)
    spectra = transform(
        op, "rfft" if is_half else "fft", frames, None, -1, "ortho" if is_unitary else None
    )
    return spectra.transpose(-2, -1)


def _positive(name: str, value: object) -> Any:
    if is_below(count := arguments.integer("stft", value, name), 1):
        raise ShapeError(f"stft: {name} must be at least 1, got {count}")
    return count


def _full_window(x: AnyTensor, window: AnyTensor | None, length: Any, n_fft: int) -> AnyTensor:
    length = n_fft if length is None else _positive("win_length", length)
    if is_below(n_fft, length):
        raise ShapeError(f"stft: win_length must be at most n_fft={n_fft}, got {length}")
    if window is None:
        window = ones((length,), dtypes.real_of(x.dtype), x.device)
    specs = x._spec, checked_tensor("stft", window)._spec
    alike("stft", *(spec.with_dtype(dtypes.real_of(spec.dtype)) for spec in specs))
    if window.ndim != 1 or differ(window.shape[0], length):
        raise ShapeError(
            f"stft: expected a window of shape ({length},), got {shapes.show(window.shape)}: "
            "pass its length as win_length"
        )
    before = (n_fft - length) // 2
    return window if length == n_fft else window.pad((before, n_fft - length - before))


def _infer_frames(op: str, x: TensorSpec, *, size: int, hop: int) -> Inferred:
    *batch, samples = x.shape
    if is_below(samples, size):
        raise ShapeError(
            f"{op}: {samples} samples are fewer than one frame of n_fft={size}: pad the signal"
        )
    shape = arguments.checked_shape(op, (*batch, 1 + (samples - size) // hop, size))
    return x.with_shape(shape), {"size": size, "hop": samples if is_below(samples, hop) else hop}


# With the signal in rows of `hop` samples, a frame is a few rows that follow each other.


def _frames(x: AnyTensor, size: int, hop: int) -> AnyTensor:
    *batch, samples = x.shape
    count, spanned = 1 + (samples - size) // hop, -(-size // hop)
    length = count + spanned - 1
    rows = resized(x, len(batch), length * hop).reshape((*batch, length, hop))
    return concat([rows[..., at : at + count, : size - at * hop] for at in range(spanned)], -1)


def _overlap_add(g: AnyTensor, spec: TensorSpec, hop: int) -> AnyTensor:
    *batch, count, size = g.shape
    spanned, kept = -(-size // hop), [(0, 0)] * len(batch)
    parts = [g[..., at * hop : (at + 1) * hop] for at in range(spanned)]
    first, *others = (
        part.pad([*kept, (at, spanned - 1 - at), (0, hop - part.shape[-1])])
        for at, part in enumerate(parts)
    )
    signal = sum(others, first).reshape((*batch, (count + spanned - 1) * hop))
    return resized(signal, len(batch), spec.shape[-1])


_FRAMES = Primitive(
    "frames", _infer_frames, vjp=[_overlap_add], jvp=linear, batch=leading, decompose=_frames
)

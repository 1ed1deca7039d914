import shapegrad as sg
from shapegrad import fft


def _several(f):
    def adapter(x, axis=None, **options):
        axes = {} if axis is None else {"axes": (axis,) if isinstance(axis, int) else axis}
        return f(x, **axes, **options)

    return adapter


def _opposite(norm):
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


def _hermitian(irfft):
    return lambda x, norm=None, **options: irfft(x.conj(), norm=_opposite(norm), **options)


def _inverse_hermitian(rfft):
    return lambda x, norm=None, **options: rfft(x, norm=_opposite(norm), **options).conj()


def _stft(x, return_complex=True, **options):
    z = fft.stft(x, **options)
    return z if return_complex else sg.stack([z.real, z.imag], -1)


_NAMES = "fft", "ifft", "rfft", "irfft"

DIRECT = {
    **{f"fft.{name}": getattr(fft, name) for name in _NAMES},
    **{f"fft.{name}{n}": _several(getattr(fft, name + n)) for name in _NAMES for n in "2n"},
    "fft.fftshift": _several(fft.fftshift),
    "fft.ifftshift": _several(fft.ifftshift),
    "stft": _stft,
}

COMPOSED = {
    **{f"fft.hfft{n}": _hermitian(DIRECT[f"fft.irfft{n}"]) for n in ["", "2", "n"]},
    **{f"fft.ihfft{n}": _inverse_hermitian(DIRECT[f"fft.rfft{n}"]) for n in ["", "2", "n"]},
}

"""Fourier transforms and complex arithmetic."""

from timed.operation import SQUARE, Operation

_COMPLEX = "a, b = lib.complex(a, b), lib.complex(b, a)"
_MODES = [(16, 32, 12, 12), (32, 32, 12, 12)]

OPERATIONS = [
    Operation("lib.fft.rfft(a)", [(1000, 1024)]),
    Operation("lib.fft.rfft2(a)", [(16, 32, 64, 64)]),
    Operation(
        "lib.fft.irfft(lib.fft.rfft(a, 2048) * lib.fft.rfft(b, 2048))",
        [(8, 64, 1024), (64, 1024)],
        has_backward=True,
    ),
    Operation(
        "lib.fft.stft(a, 400, 160, window=b).abs()",
        [(16, 16000), (400,)],
        "lib.stft(a, 400, 160, window=b, return_complex=True).abs()",
        has_backward=True,
    ),
    Operation(
        "lib.einsum('bixy,ioxy->boxy', lib.complex(a, a), lib.complex(b, b)).real",
        _MODES,
        has_backward=True,
    ),
    Operation(  # a layer of a Fourier neural operator
        "lib.fft.irfft2(lib.fft.rfft2(a)[..., :12, :12] * lib.complex(b, b), (64, 64))",
        [(16, 32, 64, 64), (32, 12, 12)],
        has_backward=True,
    ),
    *(Operation(source, SQUARE * 2, setup=_COMPLEX) for source in ("a * b.conj()", "a @ b")),
]

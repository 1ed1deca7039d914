"""Rows for complex numbers and Fourier transforms. Their inputs and results are real, and
`test_complex.py` gives complex inputs to every row of every table."""

from harness import Case

from cases._arguments import CUBE

Z, PAIR = "sg.complex(a, b)", [(2, 3), (3,)]


def _mixed(z):
    """Both parts reach the result."""
    return f"({z} * (1 + 2j)).real"


def _fourier(call, *inputs, is_real=False):
    source = f"sg.fft.{call}" if is_real else _mixed(f"sg.fft.{call}")
    return Case(source, *inputs, torch=source.replace("sg.", "torch.").replace("axes", "dim"))


CASES = [
    Case(f"sg.real({Z}.exp()) + sg.imag(sg.conj({Z}) / (a + 2j))", *PAIR),
    Case(f"sg.angle({Z}) * {Z}.abs() + ({Z} @ (b * 1j + 1))[:, None].imag", *PAIR),
    _fourier("fft(a, 4)", (2, 3)),
    _fourier(f"ifft({Z}, None, 0, 'ortho')", *PAIR),
    _fourier("rfft(a)", (2, 6)),
    _fourier("rfft(a, 3, 0, 'forward')", (4, 2)),
    _fourier(f"irfft({Z})", *PAIR, is_real=True),
    _fourier(f"irfft({Z}, 7, 0)", *PAIR, is_real=True),
    _fourier("ifft2(sg.fft.fft2(a, (3, 2)), axes=(1, 0), norm='forward')", (2, 3)),
    _fourier("ifftn(sg.fft.fftn(a), (4,))", (2, 3)),
    _fourier("irfft2(sg.fft.rfft2(a) * 1j, (2, 3))", (3, 4), is_real=True),
    _fourier("irfftn(sg.fft.rfftn(a, (3, 2), (2, 0)), axes=(1, 2))", (2, 2, 3), is_real=True),
    Case(
        "sg.fft.ifftshift(sg.fft.fftshift(a), -1)",
        CUBE,
        torch="torch.fft.ifftshift(torch.fft.fftshift(a), -1)",
    ),
    Case(
        "a * sg.fft.fftfreq(5, 0.5, a.dtype, a.device) + sg.fft.rfftfreq(9, 2, a.dtype, a.device)",
        (5,),
        torch="a * torch.fft.fftfreq(5, 0.5, dtype=a.dtype)"
        " + torch.fft.rfftfreq(9, 2, dtype=a.dtype)",
    ),
    *(
        Case(
            _mixed(f"sg.fft.stft(a, {options}, return_complex=True)"),
            (2, 8),
            (3,),
            torch=_mixed(f"torch.stft(a, {options}, return_complex=True)"),
        )
        for options in ("5, 2, 3, b", "3, 4, None, b, False, normalized=True, onesided=False")
    ),
]

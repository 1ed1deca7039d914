"""Fourier transforms against NumPy, at sizes that are cut into tasks, and their errors."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import fft

SIGNALS = np.random.default_rng(0).standard_normal((2, 37, 70, 33))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("n", "axis", "norm"), [(None, -1, None), (64, 1, "ortho"), (21, 0, "forward"), (1, 2, None)]
)
def test_any_axis_and_length_on_any_number_of_threads(name, n, axis, norm, threads):
    x = SIGNALS[0] if name == "rfft" else SIGNALS[0] + 1j * SIGNALS[1]
    expected, results = getattr(np.fft, name)(x, n, axis, norm), []
    for count in (1, 3):
        threads(count)
        given = sg.tensor(x.T, dtype=sg.f32 if name == "rfft" else sg.c64).T
        results.append(getattr(fft, name)(given, n, axis, norm).numpy())
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], expected, atol=1e-5 * abs(expected).max())


def test_our_threads_run_numpys_loops():
    """If NumPy moves them, the results stay right, and only this test notices."""
    from shapegrad._backends.cpu import CPU

    for kind in ("fft", "ifft", "rfft", "irfft"):
        kernel = CPU.native_kernels["fourier"]
        assert kernel(np.ones(4, np.float32), kind, 4, 0, 0.0, False) is not None


def test_nothing_to_transform(device):
    assert fft.rfft(sg.zeros((0, 8), device=device)).shape == (0, 5)
    assert fft.fft(sg.zeros((2, 0), device=device), 2).tolist() == [[0, 0]] * 2


def test_irfft_ignores_what_no_real_signal_has(device):
    assert fft.irfft(sg.tensor([4 + 9j, 0, 4 - 5j], device=device)).tolist() == [2, 0, 2, 0]


@pytest.mark.parametrize(("size", "hop"), [(8, 2), (7, 3), (4, 9), (16, 1), (5, 10**12)])
def test_stft_is_the_spectrum_of_each_frame(size, hop):
    x, window = SIGNALS[0, :2, :3], np.hanning(size)
    frames = np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::hop, :]
    found = fft.stft(sg.tensor(x), size, hop, window=sg.tensor(window), center=False)
    np.testing.assert_allclose(found, np.fft.rfft(frames * window).swapaxes(-1, -2), atol=1e-12)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("fft.fft(sg.arange(4))", sg.DTypeError, "fft: needs a Float tensor, got i64"),
        ("fft.rfft2(x * 1j)", sg.DTypeError, r"rfft2: needs a Float tensor, got c64: use fft2\(\)"),
        ("fft.fft(x, 0)", sg.ShapeError, "fft: cannot transform 0 points along axis 1"),
        ("fft.irfft(x[:, :1])", sg.ShapeError, "irfft: cannot transform 0 points"),
        ("fft.fft(x, 2**61)", MemoryError, "fft: the result does not fit"),
        ("fft.fft2(x[0])", sg.ShapeError, "fft2: "),
        ("fft.fftn(x, axes=(0, -2))", sg.ShapeError, "fftn: "),
        ("fft.ifftn(x, (4,), (0, 1))", sg.ShapeError, "ifftn: needs at least one axis, and a size"),
        ("fft.fft(x, norm='unit')", ValueError, "fft: norm must be"),
        ("fft.fftfreq(0)", sg.ShapeError, "fftfreq: a transform has at least 1 point"),
        ("fft.rfftfreq(4, 0)", ValueError, "rfftfreq: d is the distance"),
        ("fft.stft(x, 16)", sg.ShapeError, "stft: 8 samples are too few to reflect"),
        ("fft.stft(x, 12, center=False)", sg.ShapeError, "stft: 8 samples are fewer than one"),
        ("fft.stft(x, 3)", sg.ShapeError, "stft: hop_length must be at least 1"),
        ("fft.stft(x, 4, window=x[0])", sg.ShapeError, r"stft: expected a window of shape \(4,\)"),
        ("fft.stft(x, 4, 1, 6)", sg.ShapeError, "stft: win_length must be at most"),
        ("fft.stft(x * 1j, 4, onesided=True)", sg.DTypeError, "stft: a complex signal has no"),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"sg": sg, "fft": fft, "x": sg.ones((2, 8))})


@pytest.mark.parametrize("name", ["rfft", "irfft"])
@pytest.mark.parametrize("n", [1, 2, 7, 8, 2100])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gradients_of_real_transforms_in_f32_are_those_in_f64(name, n, axis):
    """Only `f32` has a native kernel, and the longest lines here make several of its tasks."""
    values = np.random.default_rng(n).standard_normal((2, 3, 19, 9))

    def gradient(dtype):
        def loss(parts):
            x = parts[0] if name == "rfft" else sg.complex(parts[0], parts[1])
            out = getattr(sg.fft, name)(x, n, axis, "ortho")
            return (out.real + 2 * out.imag if name == "rfft" else out).sin().sum()

        return sg.grad(loss)(sg.tensor(values, dtype=dtype)).numpy()

    expected = gradient(sg.f64)
    np.testing.assert_allclose(gradient(sg.f32), expected, atol=1e-5 * np.abs(expected).max())

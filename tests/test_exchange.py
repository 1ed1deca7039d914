"""The ways in and out: NumPy, DLPack, pickle and `deepcopy`."""

import copy
import gc
import importlib
import operator
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import DTypeError, TapeError, nn

DTYPES = [sg.f32, sg.f64, sg.i64, sg.i32, sg.u8, sg.bool_, sg.f16, sg.bf16]


def sample(dtype=sg.f32, device=None):
    return sg.tensor([[0, 1, 2], [3, 4, 5]], dtype=dtype, device=device)


def test_numpys_copy_keyword():
    x, w = sample(), nn.Parameter(sample())
    assert np.shares_memory(np.asarray(x, copy=False), x.numpy())
    assert not np.shares_memory(np.asarray(x, copy=True), x.numpy())
    assert np.asarray(x, np.float64).dtype == np.float64
    for needs_a_copy in (
        lambda: np.asarray(x, np.float64, copy=False),
        lambda: np.asarray(w, copy=False),
    ):
        with pytest.raises(ValueError, match="copy"):
            needs_a_copy()


@pytest.mark.parametrize(
    "symbol", ["+", "-", "*", "**", "//", "%", "&", "|", "^", "<<", ">>", "<", "=="]
)
def test_a_numpy_scalar_on_the_left(symbol):
    result = eval(f"n {symbol} x", {"n": np.int64(7), "x": sg.tensor([2], dtype=sg.i32).trace()})
    assert (result.tolist(), type(result.tape)) == ([eval(f"7 {symbol} 2")], sg.OwnedTape)
    assert result.dtype in (sg.i32, sg.bool_)


NUMPY_CALLS = [
    "np.mean(x)",
    "np.sum(x, axis=1, keepdims=True, dtype=np.float64)",
    "np.std(x, ddof=1, where=x > 0)",
    "np.max(a=x)",
    "np.all(x > 0, 0)",
    "np.ptp(x)",
    "np.percentile(x, 30)",
    "np.moveaxis(x, 0, 1)",
    "np.repeat(x, [1, 2], axis=0)",
    "np.concatenate([x, np.ones((1, 3))])",
    "np.exp(x)",
    "np.isfinite(x[0, 0])",
    "np.maximum(np.ones(3), x)",
    "np.add.reduce(x)",
    "np.multiply(x, 2, out=np.empty((2, 3)))",
]


@pytest.mark.parametrize("source", NUMPY_CALLS)
def test_numpys_functions_take_an_untraced_tensor_as_its_array(source, device):
    x = sample(device=device)
    wanted = eval(source, {"np": np, "x": x.numpy()})
    for given in (x, nn.Parameter(x)):
        found = eval(source, {"np": np, "x": given})
        assert type(found) is type(wanted)
        np.testing.assert_array_equal(found, wanted, strict=True)
    with pytest.raises(TapeError, match=r"detach\(\) first"):
        eval(source, {"np": np, "x": x.trace()})


def test_numpys_functions_that_keep_the_tape():
    x = sample()
    y = np.repeat(np.flip(np.squeeze(x.trace()[None])), 2, axis=0)
    assert (np.shape(y), np.ndim(y), np.size(y)) == ((4, 3), 2, 12)
    assert y.sum().backward()[x].tolist() == [[2] * 3] * 2


def test_numpy_never_writes_to_a_tensor():
    x = sample()
    for write in (lambda: np.exp(x, out=x), lambda: np.copyto(x, 1), lambda: np.add.at(x, 0, 1)):
        with pytest.raises((TypeError, ValueError)):
            write()
    assert x.tolist() == sample().tolist()


@pytest.mark.parametrize("name", ["add", "iadd", "truediv", "pow", "matmul", "lt", "eq"])
def test_an_operator_refuses_an_array_on_the_left(name):
    for x in (sg.ones((2, 2)), sg.ones((2, 2)).trace()):
        with pytest.raises(TypeError):
            getattr(operator, name)(np.ones((2, 2), np.float32), x)


def test_a_scalar_has_no_length():
    for function in (len, iter, reversed):
        with pytest.raises(TypeError, match="a scalar has no axes") as raised:
            function(sg.ones(()))
        assert isinstance(raised.value, sg.ShapeError)
    assert (np.iterable(sg.ones(())), np.iterable(sample())) == (False, True)


def test_matplotlib_takes_tensors():
    axes, x = importlib.import_module("matplotlib.figure").Figure().subplots(), sample().flatten()
    assert axes.hist(x, bins=2)[0].tolist() == [3, 3]
    assert axes.axhline(x.mean()).get_xydata()[:, 1].tolist() == [2.5, 2.5]
    assert axes.set_xlim(x.min(), x.max()) == (0, 5)


def test_a_data_frame_of_mixed_columns():
    columns = {"price": [1.5, 2.5], "rooms": [3, 4], "sold": [True, False]}
    frame = importlib.import_module("pandas").DataFrame(columns)
    for data in (frame, frame.convert_dtypes(), frame.to_numpy()):
        x = sg.tensor(data, dtype=sg.f32)
        assert (x.dtype, x.tolist()) == (sg.f32, [[1.5, 3, 1], [2.5, 4, 0]])
    assert (sg.tensor(frame).dtype, sg.tensor(frame[["rooms", "sold"]]).dtype) == (sg.f32, sg.i64)
    assert sg.tensor(frame.iloc[0], dtype=sg.f32).tolist() == [1.5, 3, 1]
    assert sg.tensor(frame[:0], dtype=sg.f32).shape == (0, 3)
    for data, kind in ((frame.assign(zip="10115"), "str"), (frame.convert_dtypes().shift(), "NA")):
        with pytest.raises(DTypeError, match=f"got an object of type {kind}"):
            sg.tensor(data, dtype=sg.f32)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives_every_way(dtype, device):
    x = sample(dtype, device).T[::-1]
    ways = copy.deepcopy(x), pickle.loads(pickle.dumps(x)), sg.from_dlpack(x, device=device)
    for twin in (*ways, sg.tensor(x.numpy(), device=device)):
        assert (twin.tolist(), twin.dtype, twin.device) == (x.tolist(), dtype, device)
        assert (
            f"shape=(3, 2), dtype={dtype}, device={type(device).__name__}, tape=NoneTape"
            in repr(twin)
        )


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = np.arange(6.0).reshape(2, 3)[::-1, ::2]
    x = sg.from_dlpack(array, shape=(2, 2), dtype=sg.f64)
    array[0, 0] = 9
    del array
    gc.collect()
    assert (x + x).tolist() == [[18, 10], [0, 4]]
    y = sample()
    assert np.shares_memory(np.from_dlpack(y.T), y.numpy())
    assert not np.shares_memory(np.from_dlpack(y, copy=True), y.numpy())


def test_gradients_never_write_to_shared_memory():
    array, x = np.ones(2), sg.zeros((2,), sg.f64).trace()
    op = sg.custom_op(sg.copy, lambda g, x: sg.from_dlpack(array))
    assert sg.gradient(x * 3 + op(x), x).tolist() == [4, 4]
    assert array.tolist() == [1, 1]


def test_misaligned_memory_is_computed_with():
    array = np.zeros(25, np.uint8)[1:].view(np.float32).reshape(1, 2, 3)
    array[...] = 2
    x = sg.from_dlpack(array)
    assert (nn.conv1d(x, x).item(), (x * x).sum().item()) == (24, 24)


def test_what_dlpack_refuses():
    with pytest.raises(TapeError, match=r"detach\(\) first"):
        np.from_dlpack(sample().trace())
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(sample().flip(), copy=False)
    with pytest.raises(DTypeError, match="list has no __dlpack__"):
        sg.from_dlpack([1])
    with pytest.raises(DTypeError, match="no dtype for int16"):
        sg.from_dlpack(np.ones(2, np.int16))
    with pytest.raises(DTypeError, match="dtypes differ, f64 and f32"):
        sg.from_dlpack(np.ones(2), dtype=sg.f32)
    with pytest.raises(sg.ShapeError, match=r"expected shape \(3,\), got \(2,\)"):
        sg.from_dlpack(np.ones(2), shape=(3,))


@pytest.mark.torch
@pytest.mark.parametrize("dtype", DTYPES)
def test_to_and_from_pytorch_without_a_copy(dtype):
    torch, x = importlib.import_module("torch"), sample(dtype)
    theirs = torch.from_dlpack(x.T)
    back = sg.from_dlpack(theirs[1:])
    assert (theirs.tolist(), back.dtype, back.tolist()) == (x.T.tolist(), dtype, x.T[1:].tolist())
    theirs[1, 0] = 0
    assert (x[0, 1].item(), back[0, 0].item()) == (0, 0)
    for view in (x.flip(), x.broadcast_to((2, 2, 3)), x[:0], x[1, 1]):
        assert torch.from_dlpack(view).tolist() == view.tolist()
    with pytest.raises(BufferError, match="detached"):
        sg.from_dlpack(torch.ones(2, requires_grad=True))


def test_masked_arrays_do_not_take_a_tensor_off_its_tape():
    with pytest.raises(sg.TapeError):
        np.ma.log(sg.ones((2,)).trace())

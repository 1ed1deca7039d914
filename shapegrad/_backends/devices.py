"""Devices: the public names of the back ends."""

from typing import ClassVar

from shapegrad._backends import cuda
from shapegrad._backends.backend import Backend
from shapegrad._backends.cpu import CPU
from shapegrad._backends.reference import REFERENCE
from shapegrad._rules.dtypes import DType
from shapegrad._rules.errors import DeviceError

__all__ = ["Cpu", "Cuda", "Device", "Reference", "device"]


class Device:
    """The base of `Cpu`, `Reference` and `Cuda`, which say where a tensor is held and computed.

    Write the class in a type, and pass an instance as an argument, as in `device=sg.Reference()`.
    The operands of an operation must be on one device: `x.to(device)` moves a tensor.

    >>> def noise(device: sg.Device):
    ...     return sg.randn((3,), device=device)
    >>> noise(sg.Reference()).device
    Reference()
    """

    _backend: ClassVar[Backend]

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Cpu(Device):
    """The default device, which runs the native kernels on `get_num_threads()` threads.

    >>> sg.ones((2,)).device == sg.Cpu()
    True
    """

    _backend = CPU


class Reference(Device):
    """A device that computes in plain NumPy. It is slow, and the others are tested against it.

    >>> x = sg.randn((4, 4))
    >>> (x @ x).to(sg.Reference()).allclose(x.to(sg.Reference()) @ x.to(sg.Reference()), atol=1e-5)
    True
    """

    _backend = REFERENCE


class Cuda(Device):
    """An NVIDIA GPU, through CuPy. It is experimental: it has not yet run on hardware.

    Making the device checks nothing. The first tensor on it loads CuPy, and raises `DeviceError` if
    CuPy, the CUDA toolkit or a GPU is missing.

    >>> sg.device("cuda") == sg.Cuda()
    True
    """


class _AbstractDevice(Device):
    def __init__(self, backend: Backend) -> None:
        vars(self)["_backend"] = backend


_DEVICES = {"cpu": Cpu(), "reference": Reference(), "cuda": Cuda()}


def device(name: str) -> Device:
    """Returns the device with this name, for a program that chooses one at run time.

    Args:
        name: `"cpu"`, `"cuda"` or `"reference"`, in upper or lower case. Any other name, even
            `"cuda:0"`, raises `DeviceError`.

    Returns:
        `Cpu()`, `Cuda()` or `Reference()`.

    >>> sg.zeros((2,), device=sg.device("reference")).device
    Reference()
    """
    found = _DEVICES.get(str(name).lower())
    if found is None:
        raise DeviceError(f"device: there is no device {name!r}: choose from {', '.join(_DEVICES)}")
    return found


def device_of(backend: Backend) -> Device:
    """A back end without an array namespace stands for a device in abstract evaluation."""
    return _DEVICES[backend.name.lower()] if backend.xp else _AbstractDevice(backend)


def _advice(op: str, given: object) -> str:
    if op == "to" and isinstance(given, type) and issubclass(given, DType):
        return f"to change the dtype, write astype(sg.{given})"
    usual = "pass sg.Cpu(), sg.Cuda() or sg.device(name)"
    is_size = op != "to" and isinstance(given, int)  # as in PyTorch's `zeros(2, 3, 4)`
    return f"if it is a size, pass the shape as one tuple; otherwise {usual}" if is_size else usual


def backend_of(op: str, device: Device | None, required: bool = False) -> Backend:
    if device is None and not required:
        return CPU
    if not isinstance(device, Device) or type(device) is Device:
        raise DeviceError(f"{op}: {device!r} is not a device: {_advice(op, device)}")
    return cuda.load() if isinstance(device, Cuda) else device._backend

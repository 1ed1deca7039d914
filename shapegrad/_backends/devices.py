"""Devices: the public names of the back ends."""

from typing import ClassVar

from shapegrad._backends import cuda
from shapegrad._backends.backend import Backend
from shapegrad._backends.cpu import CPU
from shapegrad._backends.reference import REFERENCE
from shapegrad._rules.errors import DeviceError

__all__ = ["Cpu", "Cuda", "Device", "Reference", "device"]


class Device:
    """Where a tensor lives. Pass an instance, as in `device=sg.Reference()`."""

    _backend: ClassVar[Backend]

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Cpu(Device):
    """The native kernels: the default."""

    _backend = CPU


class Reference(Device):
    """Plain NumPy: slow, simple, and the measure of the other devices."""

    _backend = REFERENCE


class Cuda(Device):
    """An NVIDIA GPU, through CuPy. It is experimental: it has not yet run on hardware."""


class _AbstractDevice(Device):
    def __init__(self, backend: Backend) -> None:
        vars(self)["_backend"] = backend


_DEVICES = {"cpu": Cpu(), "reference": Reference(), "cuda": Cuda()}


def device(name: str) -> Device:
    """The device with this name, `"cpu"`, `"cuda"` or `"reference"`, to choose at run time."""
    if str(name).lower() not in _DEVICES:
        raise DeviceError(f"device: there is no device {name!r}: choose from {', '.join(_DEVICES)}")
    return _DEVICES[name.lower()]


def device_of(backend: Backend) -> Device:
    """A back end without an array namespace stands for a device in abstract evaluation."""
    return _DEVICES[backend.name.lower()] if backend.xp else _AbstractDevice(backend)


def backend_of(op: str, device: Device | None, required: bool = False) -> Backend:
    if device is None and not required:
        return CPU
    if not isinstance(device, Device) or type(device) is Device:
        raise DeviceError(
            f"{op}: {device!r} is not a device: pass sg.Cpu(), sg.Cuda() or sg.device(name)"
        )
    return cuda.load() if isinstance(device, Cuda) else device._backend

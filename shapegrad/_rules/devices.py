"""The rule for devices."""

from shapegrad._rules.errors import DeviceError


def same(op: str, a: str, b: str) -> None:
    if a != b:
        raise DeviceError(f"{op}: devices differ, {a} and {b}: move one with to()")

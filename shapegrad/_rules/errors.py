"""The exceptions."""


class ShapegradError(Exception):
    """The base of shapegrad's own errors."""


class ShapeError(ShapegradError, ValueError):
    """Shapes or axes that an operation cannot take."""


class DTypeError(ShapegradError, TypeError):
    """A dtype that an operation cannot take, or two that differ."""


class DeviceError(ShapegradError):
    """A device that is not available, or two that differ."""


class TapeError(ShapegradError):
    """A gradient that would be lost, stale or impossible to compute."""


class CheckpointError(ShapegradError):
    """Stored state that does not fit the model."""

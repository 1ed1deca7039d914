"""The messages of the containers, which the run time and the plugin share."""

from shapegrad._rules.errors import ShapeError


def in_sequence(index: int, message: object, container: str = "Sequential") -> str:
    """An error of one layer, as its container reports it."""
    return f"{container}: layer {index}: {message}"


def check_input_count(count: int | None, layers: int) -> None:
    if count != layers or not layers:
        given = "no tuple" if count is None else count
        raise ShapeError(
            f"AddInto: expected a tuple of inputs, one for each of {layers} layers, got {given}"
        )

from pathlib import Path

def quantize_dynamic(
    model_input: str | Path, model_output: str | Path, *, reduce_range: bool = False
) -> None: ...

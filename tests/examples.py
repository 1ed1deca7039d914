"""Running and importing the examples."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "examples"


def run(name, *arguments, cwd=None, status=0):
    command = [sys.executable, "-X", "utf8", FOLDER / f"{name}.py", *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    assert result.returncode == status, result.stdout + result.stderr[-3000:]
    return result.stderr if status else result.stdout


def imported(name):
    spec = importlib.util.spec_from_file_location(f"example{name}", FOLDER / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def figure(output, label):
    return float(re.search(rf"{label}[^:\n]*: (\d+\.\d+)", output)[1])


def idx(array):
    """An array of bytes, as the contents of an IDX file."""
    sizes = b"".join(size.to_bytes(4, "big") for size in array.shape)
    return bytes([0, 0, 8, array.ndim]) + sizes + array.astype("u1").tobytes()

"""The `shapegrad` command."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from shapegrad import __version__


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["check"]:  # everything after it is mypy's to parse
        gc.set_threshold(200_000, 30, 30)  # as mypy will, but in time for the imports too
        if argv is None:  # the threads that NumPy starts would spin on a core, with nothing to do
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from shapegrad._check.command import check

        return check(arguments[1:], may_exit=argv is None)

    parser = argparse.ArgumentParser(prog="shapegrad")
    parser.add_argument("--version", action="version", version=f"shapegrad {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "check",
        help="find shape mistakes in files, folders and notebooks without running them; takes "
        "mypy's arguments, --shapes, which lists the shape of each tensor assignment, and "
        "--require-shapes, which makes it an error where shapes are lost",
    )
    commands.add_parser("info", help="show the back end, instruction set and threads")
    lsp = commands.add_parser("lsp", help="serve shapes and their mistakes to an editor")
    lsp.add_argument("--stdio", action="store_true", help="changes nothing; some editors pass it")
    return _serve() if parser.parse_args(arguments).command == "lsp" else _info()


def _serve() -> int:
    from importlib.util import find_spec

    if find_spec("pygls") is None:
        fix = "install the extra `editor`, or run `pip install pygls`"
        print(f"shapegrad lsp: the package pygls is missing: {fix}", file=sys.stderr)
        return 1
    from shapegrad._lsp.server import serve

    serve()
    return 0


def _info() -> int:
    import platform
    from importlib import metadata

    from shapegrad._rules.errors import DeviceError

    try:
        from shapegrad._backends import cpu
    except DeviceError as error:
        print(f"shapegrad: {error}", file=sys.stderr)
        return 1
    versions = {name: metadata.version(name) for name in ("numpy", "mypy")}
    facts = {"shapegrad": __version__, **cpu.describe(), "python": platform.python_version()}
    for name, value in (facts | versions).items():
        print(f"{name}: {value}")
    return 0

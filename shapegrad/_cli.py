"""The `shapegrad` command."""

import argparse
import gc
import os
import sys
import time
from collections.abc import Sequence

from shapegrad import __version__

_PLUGIN = "shapegrad.mypy"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["check"]:  # everything after it is mypy's to parse
        return _check(arguments[1:], may_exit=argv is None)

    parser = argparse.ArgumentParser(prog="shapegrad")
    parser.add_argument("--version", action="version", version=f"shapegrad {__version__}")
    commands = parser.add_subparsers(required=True)
    commands.add_parser(
        "check",
        help="run mypy with the shape plugin; takes mypy's arguments, and --shapes, "
        "which lists the inferred shape of each tensor assignment",
    )
    commands.add_parser("info", help="show the back end, instruction set and threads")
    parser.parse_args(arguments)
    return _info()


def _check(arguments: list[str], may_exit: bool) -> int:
    """mypy has no flag for a plugin, so its options are parsed, amended, and then run."""
    gc.set_threshold(200_000, 30, 30)  # as mypy will, but in time for the imports too
    from mypy import defaults, util
    from mypy.fscache import FileSystemCache
    from mypy.main import process_options, run_build

    lists_shapes = "--shapes" in arguments
    arguments = [argument for argument in arguments if argument != "--shapes"]
    sys.setrecursionlimit(defaults.RECURSION_LIMIT)
    files = FileSystemCache()
    sources, options = process_options(
        ["--allow-redefinition", "--local-partial-types", *arguments],
        fscache=files,
        program="shapegrad check",
    )
    options.allow_redefinition_old = False
    options.num_workers = 0  # a worker would read the configuration again, without the plugin
    options.config_file = options.config_file or os.devnull  # with none, mypy loads no plugin
    if _PLUGIN not in options.plugins:
        options.plugins = [*options.plugins, _PLUGIN]

    if lists_shapes:
        options.export_types = options.preserve_asts = True
        options.incremental &= all(source.path or source.text for source in sources)
        for source in sources:  # given its text, mypy checks a file even if the cache has it
            if source.text is None and source.path and files.isfile(source.path):
                source.text = util.decode_python_encoding(files.read(source.path))

    built, messages, blocked = run_build(
        sources, options, files, time.time(), sys.stdout, sys.stderr
    )
    if lists_shapes and built is not None and built._result is not None:
        from shapegrad.mypy._listing import listing

        for source in sources:
            for line in listing(built._result, source):
                print(line)
    errors, notes, failed = util.count_stats(messages)
    is_clean = notes == len(messages)
    if options.error_summary:
        style = util.FancyFormatter(
            sys.stdout, sys.stderr, options.hide_error_codes, hide_success=bool(options.output)
        )
        color = options.color_output
        if errors:
            print(
                style.format_error(errors, failed, len(sources), blockers=blocked, use_color=color)
            )
        elif is_clean:
            print(style.format_success(len(sources), color))
    status = 0 if is_clean else 2 if blocked else 1
    if may_exit and options.fast_exit:  # as mypy does: freeing all that it built takes a while
        util.hard_exit(status)
    return status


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

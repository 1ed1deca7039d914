"""Makes mypy read shapegrad, whatever a project says about following imports."""

from mypy.options import Options


def follow_library(options: Options) -> None:
    """Without its types every tensor would be `Any`, and mypy would pass any mistake."""
    sections = {x: y for x, y in options.per_module_options.items() if _is_ours(x)}
    settings = [
        options.follow_imports,
        *(x.get("follow_imports") for x in options.per_module_options.values()),
    ]
    if "skip" not in settings and "error" not in settings:
        return
    # A pattern with a star in the middle overrides the other kinds, and the last one wins.
    for name in (*sections, "shapegrad.*", "shapegrad.*.*"):
        section = options.per_module_options.pop(name, None)
        section = section or {"disable_error_code": [], "enable_error_code": []}
        options.per_module_options[name] = section | {"follow_imports": "silent"}
    options.build_per_module_cache()
    options.clone_for_module("shapegrad.nn")  # so that mypy does not call the new sections unused


def _is_ours(section: str) -> bool:
    return section.partition(".")[0] == "shapegrad"

"""`shapegrad.testing`."""

import pytest
from mypy_caches import CHECK

from shapegrad.testing import CheckError, assert_checks, check

SOURCE = """
    import shapegrad as sg
    from my_layers import head

    def untyped():
        head(sg.zeros((2, 3)))
        head(sg.zeros((2, 4))){}
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, mypy_caches, monkeypatch):
    """A module that only `sys.path` leads to, with an error of its own."""
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "my_layers.py").write_text(
        "from shapegrad import nn\nhead = nn.Linear(3, 1)\nn: int = ''\n"
        "def square(x):\n    return x @ x"
    )
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPY_CACHE_DIR", str(mypy_caches.copy(*CHECK)))


def test_check_gives_the_errors_of_the_source_alone(mypy_caches):
    message = "Linear: expected 3 input features, got 4: (2, 4) into Linear(3, 1)"
    assert check(SOURCE.format("")) == [CheckError(7, message, "shape")]
    flag = "--disable-error-code=shape"
    assert check(SOURCE.format(""), flag, f"--cache-dir={mypy_caches.copy(*CHECK, flag)}") == []


def test_a_mistake_inside_an_import_stands_on_the_line_that_calls_it():
    assert_checks("""
        import shapegrad as sg
        from my_layers import square

        square(sg.zeros((2, 2)))
        square(sg.zeros((2, 3)))  # error: inner dimensions differ
    """)


def test_assert_checks_passes_on_exactly_the_marked_errors():
    assert_checks(SOURCE.format("  # error: expected 3 input features"))
    for source, complaint in {
        SOURCE.format(""): r"line 7: .*\n  got: Linear: expected 3",
        SOURCE.format("  # error: dtypes differ"): "got: Linear: expected 3",
        "x = 1  # error: anything": "line 1: .*\n  got: no error",
    }.items():
        with pytest.raises(AssertionError, match=complaint):
            assert_checks(source)


def test_source_that_cannot_be_checked_never_passes():
    with pytest.raises(RuntimeError, match="could not be checked"):
        assert_checks("def (  # error")

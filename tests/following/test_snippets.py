"""Each snippet really fails at its marked line. The follower finds that mistake and no other."""

import re
import traceback
from pathlib import Path

import pytest
from following import PRELUDE, findings, snippets

import shapegrad as sg

SNIPPETS = snippets(*Path(__file__).parent.glob("snippets/*.txt"))


def mark(code):
    found = re.search(r"# error: (.*)", code)
    return code[: found.start()].count("\n") + 1, found[1]


@pytest.mark.parametrize("name", SNIPPETS)
def test_the_follower_fails_where_a_run_does(name):
    code = SNIPPETS[name]
    line, words = mark(code)
    with pytest.raises(Exception) as raised:  # noqa: PT011
        exec(compile(PRELUDE + code, "snippet", "exec"), {"__name__": "__main__"})
    frames = [x for x in traceback.extract_tb(raised.tb) if x.filename == "snippet"]
    assert frames[-1].lineno - 1 == line, raised.value

    found = findings(code)
    assert list(found) == [line], found
    assert words in found[line]
    has_unknown_size = re.search(r"\?|known only at run time|would have to be both", found[line])
    if isinstance(raised.value, sg.ShapegradError) and not has_unknown_size:
        assert found[line].split(". ")[0][:60] == str(raised.value).split(". ")[0][:60]

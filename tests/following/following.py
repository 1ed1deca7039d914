"""Runs the follower in this process, on sources that are given as text."""

import re
import textwrap

from shapegrad._check.files import Files
from shapegrad._check.programs import with_trials
from shapegrad._follow.entries import follow
from shapegrad._follow.importer import Importer

PRELUDE = (
    "import numpy as np; import shapegrad as sg; from shapegrad import Tensor, nn, optim, zeros\n"
)


def snippets(*paths):
    """The pieces of code in these files, by the headings above them."""
    text = "".join(path.read_text() for path in sorted(paths))
    return dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", text))


def reports(source, **modules):
    texts = {
        f"{name}.py": PRELUDE + textwrap.dedent(x)
        for name, x in (modules | {"main": source}).items()
    }
    found = with_trials([follow(Importer(["."], Files(texts).tree), "main", "main.py")])
    assert [failure for report in found for failure in report.failures] == []
    return found


def findings(source, **modules):
    """Each message by its line, which is counted without the prelude."""
    return {
        x.site.line - 1: x.message for report in reports(source, **modules) for x in report.findings
    }

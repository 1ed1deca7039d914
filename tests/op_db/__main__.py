"""Prints the counts, of all entries or of those that match the patterns given."""

import sys
from collections import Counter
from fnmatch import fnmatchcase

from .runner import ENTRIES, run
from .tables import ADAPTERS, DIRECT


def _print(title, counts):
    print(f"{counts.total():7,} {title}")
    for name, count in counts.most_common():
        print(f"    {count:7,} {name}")


names = [name for name in ADAPTERS if any(fnmatchcase(name, p) for p in sys.argv[1:] or "*")]
tallies = {name: run(name, ADAPTERS[name]) for name in names}
for tally in tallies.values():
    for failure in tally.failures:
        print(failure)

kinds = ("direct" if name in DIRECT else "composed" for name in names if tallies[name].counts)
_print(f"entries of {len(ENTRIES)}", Counter(kinds))
_print("samples compared", sum((tally.compared for tally in tallies.values()), Counter()))
print(f"{sum(tally.differentiated for tally in tallies.values()):7,} of them with gradients")
_print("samples left out", sum((tally.left_out for tally in tallies.values()), Counter()))
print(f"{sum(tally.rejected for tally in tallies.values()):7,} mistakes rejected by both")

"""What became of the samples of an entry."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    compared: Counter = field(default_factory=Counter)  # by dtype
    left_out: Counter = field(default_factory=Counter)  # by reason
    failures: list = field(default_factory=list)
    differentiated: int = 0  # of those compared
    rejected: int = 0  # mistakes that both libraries raise an error for
    first_dtype: type | None = None
    telling: Counter = field(default_factory=Counter)  # by whether they were compared

    def add(self, dtype, reason, is_trivial):
        self.first_dtype = self.first_dtype or dtype
        if reason is None:
            self.compared[dtype.__name__] += 1
        else:
            self.left_out[reason] += 1
        if dtype is self.first_dtype and not is_trivial:
            self.telling[reason is None] += 1

    @property
    def counts(self):
        """Whether none was wrong, and at least a third of the telling samples were compared. Those
        have more than one element, and the first dtype, which is `f64` if the entry takes it."""
        return not self.failures and 0 < self.telling.total() <= 3 * self.telling[True]

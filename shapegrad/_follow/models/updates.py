"""`x.at[key].set(values)` and its relatives, which are one operation on all three."""

import functools
from typing import Any

from shapegrad._follow import library, provenance, subscripts
from shapegrad._follow.calls import models
from shapegrad._follow.operators import operand
from shapegrad._follow.provenance import Provenance, TapeDoubt
from shapegrad._follow.values import Unknown
from shapegrad._ops import update

models(update.At.__getitem__)(lambda at, key: update.Selection(at._x, key))


def _updated(how: str, selection: Any, values: Any) -> Any:
    def in_one_case(x: Any, key: Any) -> Any:
        result = subscripts.with_key(
            x, key, lambda key: library.apply(update.updated, [how, x, key, operand(values)])
        )
        if type(result) is not Unknown:
            return result
        # Whatever the key is, the result is like `x`, but for its tape.
        doubtful = Provenance(provenance.of(x).source, tape_doubt=TapeDoubt.TRACED)
        return provenance.new_tensor(x._spec.shape, x._spec.dtype, x._spec.backend, doubtful)

    return library.over_cases(in_one_case, selection._x, selection._key)


for _how in update.METHODS:
    models(getattr(update.Selection, _how))(functools.partial(_updated, _how))

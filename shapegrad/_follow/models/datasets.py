"""scikit-learn's small datasets, and its functions that split and scale data."""

import functools
import math
from dataclasses import replace
from typing import Any

from shapegrad._follow import heap, sequences
from shapegrad._follow.arrays import FLOAT, INT, array, as_array
from shapegrad._follow.foreign import stands_for
from shapegrad._follow.models.numbers import any_int
from shapegrad._follow.models.records import namespace
from shapegrad._follow.state import run
from shapegrad._follow.values import OTHERS, Array, IntRange

_BUNDLED = {  # rows, features and classes
    "digits": (1797, 64, 10),
    "iris": (150, 4, 3),
    "wine": (178, 13, 3),
    "breast_cancer": (569, 30, 2),
}


def _load(rows: int, features: int, classes: int, *, return_X_y: Any = False) -> Any:
    data, target = array((rows, features), FLOAT), array((rows,), INT, IntRange(0, classes - 1))
    rest = {OTHERS: run.unknown("this part of the dataset is not known")}
    return (data, target) if return_X_y else namespace(data=data, target=target, **rest)


for _name, _sizes in _BUNDLED.items():
    stands_for(f"sklearn.datasets.load_{_name}")(functools.partial(_load, *_sizes))


@stands_for("sklearn.datasets.make_moons", "sklearn.datasets.make_circles")
def _in_the_plane(n_samples: Any = 100, **settings: Any) -> Any:
    return array((n_samples, 2), FLOAT), array((n_samples,), INT)


@stands_for("sklearn.datasets.make_classification")
def _classification(n_samples: Any = 100, n_features: Any = 20, **settings: Any) -> Any:
    return array((n_samples, n_features), FLOAT), array((n_samples,), INT)


@stands_for("sklearn.model_selection.train_test_split")
def _split(*given: Any, test_size: Any = 0.25, train_size: Any = None, **order: Any) -> Any:
    total = sequences.length(given[0])
    tested = any_int()
    if isinstance(total, int) and isinstance(test_size, int | float) and train_size is None:
        tested = math.ceil(total * test_size) if isinstance(test_size, float) else test_size
    trained = total - tested if train_size is None else any_int()
    return heap.new([_rows(x, count) for x in given for count in (trained, tested)])


def _rows(x: Any, count: Any) -> Any:
    if type(x) is not Array:
        return run.unknown("train_test_split() is followed only on arrays")
    return replace(x, shape=x.shape and (count, *x.shape[1:]), length=count, int_range=None)


@stands_for(
    *(
        f"sklearn.preprocessing.{x}Scaler().{y}transform"
        for x in ("Standard", "MinMax")
        for y in ("", "fit_")
    )
)
def _scaled(x: Any) -> Array:
    found = as_array(x)
    return replace(found, dtype=found.dtype if found.dtype == FLOAT else None, int_range=None)

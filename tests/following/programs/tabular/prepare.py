import json

import numpy as np


def write_dataset(root, rows=50, seed=0):
    rng = np.random.default_rng(seed)
    columns = ["age", "income", "tenure", "visits", "balance", "rating"]
    levels = {"region": 9, "plan": 4}
    numeric = rng.normal(10, 3, size=(rows, len(columns)))
    numeric[rng.random(numeric.shape) < 0.05] = np.nan
    codes = np.column_stack([rng.integers(0, n, rows) for n in levels.values()])
    table = np.column_stack([numeric, codes.sum(axis=1) % 3])
    np.savetxt(root / "table.csv", table, delimiter=",", header=",".join([*columns, "outcome"]))
    np.save(root / "codes.npy", codes)
    meta = {"levels": levels, "classes": ["stay", "upgrade", "leave"], "hidden": [20, 11]}
    (root / "meta.json").write_text(json.dumps(meta))

"""PyTorch's own samples, from its operator database, through our operations.

`tables/` maps an entry's name to an adapter, `reasons.py` says which samples may be left out, and
`runner.py` compares the rest. Only the runner imports PyTorch. In `tests/`, `python -m op_db`
prints the counts, and `python -m op_db "linalg.*"` those of some entries.
"""

"""`sg.compile`. `capture` records a call's operations, and `lowering` turns them into a graph of
kernels, which `passes` improve and `replay` runs. `guards` notices when a capture no longer holds.
The rest of the library knows none of this."""

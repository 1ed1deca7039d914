"""`sg.compile`. `capture` records a call's operations, and `lowering` turns them into a graph of
kernels, which `passes` improve and `replay` runs. `guards` notices when a capture no longer holds.
The rest of the library knows none of this.

A *place* is a Python variable, attribute or container that the function can read, and a *survey*
finds them. A *doubt* is a reason why guards on those places might miss a change, so that the
function must run eagerly.
"""

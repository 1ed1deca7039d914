"""Values, `bind`, the tape and gradients. Nothing here knows any mathematics.

To see how everything works, read these in order:

1. `bind` applies an operation: it checks the shapes, runs a kernel and makes the outputs.
2. `record` gives those outputs a node, whose closure computes the gradients of the inputs.
3. `tape` is the graph of those nodes.
4. `gradients` holds the gradients of one backward pass.
5. `backward` runs the closures, from the newest to the oldest.

`primitive` says what an operation consists of, and `status` when it is recorded. A first reading
can pass over `batched` and `batching`, which serve `vmap`, and `forward`, which serves `jvp`.
"""

"""Values, `bind`, the tape and gradients. Nothing here knows any mathematics.

To see how everything works, read `bind`, `record`, `tape`, `gradients` and `backward`, in that
order. `primitive` says what an operation consists of, and `status` when it is recorded.
"""

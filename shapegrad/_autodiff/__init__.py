"""Values, tapes and gradients. Nothing here knows any operation.

Read `tape`, `value`, `record`, `gradients` and `backward`, in that order.
"""

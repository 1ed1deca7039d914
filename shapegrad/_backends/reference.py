"""The back end with no native kernels: the oracle that the others are tested against."""

import numpy as np

from shapegrad._backends.backend import Backend

REFERENCE = Backend("Reference", xp=np, to_host=np.asarray, native_kernels={})

import os
import sys

if not sys.flags.safe_path:
    sys.path[0] = os.devnull  # or a user's `random.py` in this folder would be imported, and run

from shapegrad._cli import main

sys.exit(main())

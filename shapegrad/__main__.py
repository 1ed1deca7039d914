import sys

from shapegrad._cli import main

sys.exit(main())

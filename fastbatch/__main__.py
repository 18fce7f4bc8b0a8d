"""`python -m fastbatch`."""

import sys

from fastbatch.cli import main

if __name__ == "__main__":
    sys.exit(main())

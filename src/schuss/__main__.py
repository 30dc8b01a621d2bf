"""``python -m schuss`` is the ``schuss`` command."""

import sys

from schuss.cli import main

if __name__ == "__main__":
    sys.exit(main())

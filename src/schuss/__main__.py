"""``python -m schuss`` is the ``schuss`` command."""

from schuss.cli import command

if __name__ == "__main__":
    command()

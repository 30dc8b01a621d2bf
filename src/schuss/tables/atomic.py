"""Writes a file whole or not at all, so that a failed run never damages the one that was there."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raises now the error that writing ``path`` would raise after a long run."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        code = errno.EISDIR
    elif os.path.exists(path) and not os.path.isfile(path):
        return
    elif not target.parent.is_dir():
        code = errno.ENOENT
    elif not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        code = errno.EACCES
    else:
        return
    raise OSError(code, os.strerror(code), os.fspath(path))


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, with the same suffix, which becomes ``path`` if the block ends without an error."""
    check_writable(path)
    if os.path.exists(path) and not os.path.isfile(path):
        yield Path(path)  # A pipe or a device must be written to, not replaced.
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".schuss-{os.urandom(8).hex()}{Path(path).suffix}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)

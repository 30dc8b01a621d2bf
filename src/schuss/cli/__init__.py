"""The ``schuss`` command.

The commands' modules import nothing heavy until they run, and help is plain text, so ``--help`` is quick.
"""

import gc
import io
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from schuss import __version__
from schuss.cli import fit, minimize, predict
from schuss.cli.output import note

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command(cls=minimize.MinimizeCommand)(minimize.minimize)
app.command()(fit.fit)
app.command()(predict.predict)


@app.callback(invoke_without_command=True)
def schuss(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Gradient descent that needs no tuning: minimise a formula, or fit a linear model to a file."""
    if version or context.invoked_subcommand is None:
        print(f"schuss {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A failure is one line on standard error."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Ending by an exception, as on Ctrl-C, removes the temporary files on the way out.
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {
        ending: signal.signal(ending, lambda number, _: sys.exit(128 + number))
        for ending in endings
        if signal.getsignal(ending) == signal.SIG_DFL
    }
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            # Pictures warn once of a missing font, where Matplotlib would for every letter.
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            return app(arguments, prog_name="schuss", standalone_mode=False) or 0
    except Exception as error:
        note(f"Error: {_explain(error)}")
        return getattr(error, "exit_code", 1)
    finally:
        for ending, handler in handlers.items():
            signal.signal(ending, handler)


def command() -> NoReturn:
    """`main` for a process of its own. Its objects are mostly modules, which the collector only rescans."""
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


def _explain(error: Exception) -> str:
    if hasattr(error, "format_message"):
        return " ".join(error.format_message().splitlines())
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    text = " ".join(str(error).splitlines())
    return text if isinstance(error, (ValueError, OSError)) else f"{type(error).__name__}: {text}"

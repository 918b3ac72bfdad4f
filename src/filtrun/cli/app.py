"""The `filtrun` command. A command is a function in a module of its own, registered here."""

import gc
import os
import signal
import sys
from collections.abc import Sequence

import typer

from filtrun.cli.attack import attack
from filtrun.cli.audit import audit
from filtrun.cli.bounds import bounds
from filtrun.cli.demo import demo
from filtrun.cli.errors import KILLED, exit_code
from filtrun.cli.explain import explain
from filtrun.cli.export import export
from filtrun.cli.fit import fit
from filtrun.cli.inspect import inspect
from filtrun.cli.predict import predict
from filtrun.cli.reproduce import reproduce
from filtrun.cli.sweep import sweep
from filtrun.cli.training_steps import with_prefix_length

# Imports and compilation make millions of objects that last. Looking for cycles after every 700,
# as Python does, takes a fifth of their time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command()(demo)
app.command()(fit)
app.command()(sweep)
app.command()(inspect)
app.command()(predict)
app.command()(explain)
app.command()(attack)
app.command()(audit)
app.command()(export)
app.command()(bounds)
app.command()(reproduce)


@app.callback(invoke_without_command=True)
def _about(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    """Classifiers that survive corrupted features, with proof."""
    if version or context.invoked_subcommand is None:
        import filtrun

        print(f"filtrun {filtrun.__version__}" if version else context.get_help())
        raise typer.Exit


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line in this process, and return its exit code."""
    command = typer.main.get_command(app)
    words = with_prefix_length(sys.argv[1:] if arguments is None else arguments)
    # On Windows, a pattern for columns such as "f*" would be replaced by the names of files.
    return exit_code(
        lambda: command.main(words, "filtrun", standalone_mode=False, windows_expand_args=False)
    )


def _hang_up(number: int, _frame: object) -> None:
    # A terminal and its shell each send one, and the second would cut the cleaning up short.
    signal.signal(number, signal.SIG_IGN)
    sys.exit(KILLED + number)


def _fill_closed_streams() -> None:
    """Put the null device in each closed stream's place, which an output could otherwise take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def main() -> None:
    """Run the command line."""
    # Ending by an exception lets an unfinished output be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(KILLED + number))
    # Windows has no SIGHUP, and under nohup it must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _hang_up)
    _fill_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    code = run()
    gc.freeze()  # Python would otherwise search every object for cycles on its way out.
    sys.exit(code)

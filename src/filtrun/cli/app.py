"""The `filtrun` command, and how it ends: a mistake gets a line or two, and no traceback."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

import typer

from filtrun.cli.audit_commands import audit, demo
from filtrun.cli.model_commands import export, inspect
from filtrun.cli.options import with_prefix_length
from filtrun.cli.renderer import discard, in_option_terms, note
from filtrun.cli.row_commands import attack, explain, predict
from filtrun.cli.theory_commands import bounds, reproduce
from filtrun.cli.training_commands import fit, sweep

# Imports and compilation make millions of objects that last. Looking for cycles after every 700,
# as Python does, takes a fifth of their time.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

app = typer.Typer(add_completion=False, rich_markup_mode=None)

_FAILED = 1
# A shell adds a signal's number to this.
_KILLED = 128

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
    return _exit_code(
        lambda: command.main(words, "filtrun", standalone_mode=False, windows_expand_args=False)
    )


def main() -> None:
    """Run the command line."""
    # Ending by an exception lets an unfinished output be removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_KILLED + number))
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


def _hang_up(number: int, _frame: object) -> None:
    # A terminal and its shell each send one, and the second would cut the cleaning up short.
    signal.signal(number, signal.SIG_IGN)
    sys.exit(_KILLED + number)


def _fill_closed_streams() -> None:
    """Put the null device in each closed stream's place, which an output could otherwise take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def _exit_code(command: Callable[[], object]) -> int:
    """Run a command, report what stopped it, and return the exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warner()
            code = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _KILLED + signal.SIGINT
    except SystemExit as stop:  # Typer's answer to a closed pipe, or the end after a signal.
        return stop.code if isinstance(stop.code, int) else _FAILED
    except BrokenPipeError:
        discard(sys.stdout)
        return _FAILED
    except BaseException as error:  # A panic in Polars is no Exception.
        if os.environ.get("FILTRUN_DEBUG"):
            raise
        note(" ".join(["Error:", _message(error), *getattr(error, "__notes__", ())]))
        try:
            sys.stdout.flush()
        except OSError:
            discard(sys.stdout)
        return getattr(error, "exit_code", _FAILED)
    return code if isinstance(code, int) else 0


def _warner() -> Callable[..., None]:
    """A stand-in for `warnings.showwarning`, which prints each warning once, as a sentence."""
    told = set()

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        sentence = " ".join(str(message).split())
        if sentence not in told:
            told.add(sentence)
            note(f"Warning: {in_option_terms(sentence)}")

    return warn


def _message(error: BaseException) -> str:
    if isinstance(error, typer.TyperException):
        mistake = getattr(error, "format_message", error.__str__)()
        full_stop = "" if mistake.endswith((".", "?", ".)", "?)")) else "."
        return f"{mistake}{full_stop} See --help."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or columns."
    if isinstance(error, ValueError | OSError):
        return in_option_terms(" ".join(str(error).split("\n")))
    cause = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {cause} This is a bug: FILTRUN_DEBUG=1 shows where."

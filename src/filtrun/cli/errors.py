"""How a command ends: a mistake gets a line or two, and no traceback."""

import os
import signal
import sys
import warnings
from collections.abc import Callable

import typer

from filtrun.cli.terminal import discard, in_option_terms, note

FAILED = 1
# A shell adds a signal's number to this.
KILLED = 128


def exit_code(command: Callable[[], object]) -> int:
    """Run a command, report what stopped it, and return the exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warner()
            code = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        return KILLED + signal.SIGINT
    except SystemExit as stop:  # Typer's answer to a closed pipe, or the end after a signal.
        return stop.code if isinstance(stop.code, int) else FAILED
    except BrokenPipeError:
        discard(sys.stdout)
        return FAILED
    except BaseException as error:  # A panic in Polars is no Exception.
        if os.environ.get("FILTRUN_DEBUG"):
            raise
        note(f"Error: {_message(error)}")
        try:
            sys.stdout.flush()
        except OSError:
            discard(sys.stdout)
        return getattr(error, "exit_code", FAILED)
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

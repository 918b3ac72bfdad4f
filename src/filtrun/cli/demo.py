"""`filtrun demo`."""

from pathlib import Path
from typing import Annotated

from filtrun.cli import options, terminal

_COMPILING = "Compiling for this machine. Only the first run needs to."


def demo(
    output: Annotated[
        Path | None, options.output_file("REPORT.html", "By default, a new file in this folder.")
    ] = None,
) -> None:
    """Fit, certify and attack on real data, with no download."""
    from filtrun.cli.audit_report import show_audit
    from filtrun.cli.prose import paragraph
    from filtrun.files.writing import check_output
    from filtrun.jobs.demonstrating import ABOUT, run_demo, unused_path
    from filtrun.simd.compilation import on_compilation

    check_output(output)
    paragraph(ABOUT)
    with on_compilation(lambda: terminal.note(_COMPILING)), terminal.progress("Fitting") as update:
        report = run_demo(update)
    terminal.say()
    show_audit(report)
    page = output or unused_path()
    report.to_html(page)
    terminal.say()
    terminal.say(f"Wrote {page}. Open it in a browser for the plots and some attacked rows.")

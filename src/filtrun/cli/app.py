"""The `filtrun` command."""

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)


@app.callback()
def _about() -> None:
    """Classifiers that survive corrupted features, with proof."""


def main() -> None:
    """Run the command line."""
    app()

"""An audit as one HTML page, with no script and nothing to fetch."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from filtrun.phrases import listed, printable
from filtrun.report import error_plots, plots

# Text stays text in the pictures, so that the browser's fonts cover every script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "filtrun", "font.size": 9.5}
_MISSING_GLYPHS = "Glyph .* missing from font|Matplotlib currently does not"
_WIDTH_INCHES = 4.4


def render(audit: Any, **context: Any) -> str:
    """The page of an audit, by its task's template."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("filtrun.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template(f"{audit.task.role}.html").render(
        audit=audit,
        listed=listed,
        plots=plots,
        error_plots=error_plots,
        picture=partial(_picture, audit),
        **context,
    )


def _picture(
    audit: object, plot: Callable[..., object], height_inches: float, **options: Any
) -> Markup:
    """One of the plots, as the address of an SVG image."""
    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _MISSING_GLYPHS)
        figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
        plot(audit, figure.add_subplot(), **options)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Markup("data:image/svg+xml;base64,") + base64.b64encode(svg.getvalue()).decode()

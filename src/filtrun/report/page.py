"""An audit as one HTML page, with no script and nothing to fetch."""

import base64
import io
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

from filtrun.report import plots, wording

if TYPE_CHECKING:
    from filtrun.report.audit_result import Audit

# Text stays text in the pictures, so that the browser's fonts cover every script.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "filtrun", "font.size": 9.5}
_WIDTH_INCHES = 4.4


def render(audit: "Audit") -> str:
    """The page."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("filtrun.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else wording.printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("audit.html").render(
        audit=audit, wording=wording, colours=plots.MODEL_COLOURS, picture=partial(_picture, audit)
    )


def _picture(audit: "Audit", plot: str, height: float, **options: Any) -> Markup:
    """One of the plots, as the address of an SVG image."""
    svg = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from font|Matplotlib currently does not"
        )
        figure = Figure((_WIDTH_INCHES, height), layout="constrained")
        getattr(plots, f"plot_{plot}")(audit, figure.add_subplot(), **options)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return Markup("data:image/svg+xml;base64,") + base64.b64encode(svg.getvalue()).decode()

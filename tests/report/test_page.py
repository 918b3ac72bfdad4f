import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from matplotlib.figure import Figure
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from filtrun import ClippedClassifier, audit
from filtrun.phrases import printable
from filtrun.report import plots
from filtrun.report.audit_result import percent

COLUMNS = ["<script>", "$x^$", '"><img src=x>', "温度", "bell\a", "long" * 40, "{{ 7 * 7 }}"]
CLASSES = ["<script>", "$x^$", "</table>"]

# Opens the page at two widths, and writes down what the browser made of it.
PROBE = """<body><pre id="seen"></pre>
<iframe width="360" src="page.html"></iframe><iframe width="1280" src="page.html"></iframe>
<script>onload = () => seen.textContent = JSON.stringify([0, 1].map(i => {
  const page = frames[i].document, root = page.documentElement;
  return {
    overflow: root.scrollWidth - root.clientWidth,
    heading: page.querySelector("h1").innerText,
    text: page.body.innerText,
    scripts: page.scripts.length,
    drawn: [...page.images].map(image => image.naturalWidth > 0 && image.width > 280),
    fetched: frames[i].performance.getEntriesByType("resource").length,
    cards: new Set([...page.querySelectorAll(".card")].map(card => card.offsetTop)).size,
  };
}))</script>"""


@pytest.fixture(scope="module")
def report():
    X, y = blobs(90, 7, classes=3, shift=1.5)
    X, y = pd.DataFrame(X, columns=COLUMNS), np.array(CLASSES)[y]
    baseline = LogisticRegression().fit(X, y)
    return audit(ClippedClassifier(1).fit(X, y), X, y, baseline, max_queries=20)


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "page.html"
    report.to_html(path)
    return path


def chromium(path):
    program = shutil.which("chromium")
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("No chromium on the PATH.")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    )
    command = [program, *flags.split(), f"--user-data-dir={path.parent / 'profile'}", path.as_uri()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    return subprocess.run(command, capture_output=True, check=True, timeout=90).stdout.decode()


def test_a_browser_shows_the_page_wide_and_narrow_with_names_as_text(report, page):
    probe = page.with_name("probe.html")
    probe.write_text(PROBE)
    seen = re.search('<pre id="seen">(.*?)</pre>', chromium(probe), re.DOTALL)[1]
    narrow, wide = json.loads(html.unescape(seen))
    assert (narrow["cards"], wide["cards"]) == (2, 1)
    for view in narrow, wide:
        assert view["heading"] == report.finding
        assert (view["overflow"], view["scripts"], view["fetched"]) == (0, 0, 0)
        assert view["drawn"] == [True] * 8
        assert all(name in view["text"] for name in CLASSES)


def test_names_stay_text_in_the_pictures(page):
    pictures = re.findall('src="data:image/svg[+]xml;base64,([^"]+)"', page.read_text("utf-8"))
    trees = [ElementTree.fromstring(base64.b64decode(picture)) for picture in pictures]
    text = {each.text for tree in trees for each in tree.findall(".//{*}text")}
    assert {*CLASSES, *COLUMNS[:4], "bell\\x07"} <= text


def test_a_notebook_gets_the_same_page_in_a_frame(report, page):
    framed = re.fullmatch('<iframe .* srcdoc="([^"]*)"></iframe>', report._repr_html_())
    assert html.unescape(framed[1]) == page.read_text("utf-8")


def test_a_plot_draws_the_audits_figures_on_the_axes_that_it_is_given(report):
    accuracy, radii = Figure().subplots(2)
    assert plots.plot_accuracy(report, accuracy) is accuracy
    lines = {line.get_label(): list(line.get_ydata()) for line in accuracy.lines}
    assert lines["ClippedClassifier, certified"] == report.table["certified"].drop_nulls().to_list()
    assert sum(
        bar.get_height() for bar in plots.plot_radii(report, radii).patches
    ) == pytest.approx(1)
    with pytest.raises(ValueError, match="LogisticRegression has no radii"):
        plots.plot_radii(report, radii, model=1)


def test_the_page_names_the_worst_unit_and_has_a_row_for_each(report, page):
    text = html.unescape(page.read_text("utf-8"))
    for model in report.models:
        assert printable(report.lasting(model)) in text
    assert text.count('class="figure worst"') == 2
    assert all(text.count(f'<th scope="row">{printable(name)}</th>') >= 2 for name in COLUMNS)


def test_both_models_charts_have_the_same_classes_in_the_same_order():
    X, y = blobs(140, 4, classes=14, shift=3)
    blind = [LogisticRegression().fit(X, np.where(y == c, 0, y)) for c in (5, 9)]
    report = audit(blind[0], X, y, blind[1], budgets=1, max_queries=10, reach=0)
    charts = [plots.plot_classes(report, Figure().add_subplot(), model) for model in (0, 1)]
    first, second = ([label.get_text() for label in ax.get_yticklabels()] for ax in charts)
    assert first == second
    assert len(first) == 10
    assert {"5", "9"} <= set(first)


def test_a_constant_model_is_the_pages_headline():
    X, y = blobs(30, 4, classes=3)
    page = audit(DummyClassifier().fit(X, y), X, y, budgets=1, max_queries=10).to_html()
    assert "<h1>DummyClassifier is no better than always answering with the commonest" in page
    assert 'class="warning"' in page
    assert "commonest class scores 33.3%" in page


def test_only_all_is_a_hundred_percent():
    assert list(map(percent, [0, 1e-5, 0.5, 0.99999, 1])) == [
        "0.0%",
        "0.1%",
        "50.0%",
        "99.9%",
        "100.0%",
    ]

import polars as pl
import pytest

from filtrun.cli.app import run
from filtrun.paper import figures
from filtrun.paper.reproduction import STUDIES, reproduce
from filtrun.paper.studies import Sizes

SMALL = Sizes(dims=(7, 63, 127), largest=255, budgets=2, cells=2**21)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, shares = tmp_path_factory.mktemp("paper") / "new", []
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(figures._STYLE, "savefig.dpi", 40)
        patch.setitem(figures._STYLE, "pdf.fonttype", 3)  # Embedding whole fonts is slow.
        reproduce(folder, sizes=SMALL, progress=lambda share, _: shares.append(share))
    assert shares == sorted(shares) and shares[-1] == 1
    return folder


def test_every_figure_comes_as_png_pdf_and_csv(written):
    assert len(list(written.iterdir())) == 3 * len(STUDIES) == 30
    for name in STUDIES:
        assert (written / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (written / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert pl.read_csv(written / f"{name}.csv").height > 1


def test_the_numbers_bear_out_the_headings(written):
    linear = pl.read_csv(written / "linear.csv").filter(pl.col("push") > 999)
    assert linear["error"][0] == linear["robust_error"][0] == 1
    assert linear["robust_error"][1:].max() < 0.45
    bracket = pl.read_csv(written / "bracket.csv").filter(pl.col("k") > 0)
    assert (bracket["lower"] < bracket["clipped_high"]).all()
    assert (bracket["clipped_high"] < bracket["filtrun_low"]).all()
    erased = pl.read_csv(written / "figure2.csv")
    for side in ("plus", "minus"):
        assert (erased[f"erased_{side}"] - erased["erased_exact"]).abs().max() < 0.06


def test_the_factor_figure_has_the_bracket_inside_the_papers_bounds_and_below_filtrun(written):
    table = pl.read_csv(written / "factors.csv").filter(pl.col("k") > 0)
    assert (table["paper_lower"] < table["lower"]).all()
    assert (table["lower"] <= table["upper"]).all()
    assert (table["upper"] < table["paper_upper"]).all()
    assert (table["upper"] < table["filtrun_low"]).all()


def test_figure_5_says_that_it_corrects_the_paper_and_figure_4_does_not(written):
    four, five = (figures.psi(pl.read_csv(written / f"figure{n}.csv")) for n in (4, 5))
    assert "corrects the paper's formula" in five.get_supxlabel()
    assert not four.get_supxlabel()


def test_the_command_writes_only_what_is_asked_for(tmp_path):
    assert run(["reproduce", "-o", str(tmp_path), "--only", "figure3"]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {
        f"figure3.{suffix}" for suffix in ("png", "pdf", "csv")
    }


def test_the_help_names_every_figure(capsys):
    run(["reproduce", "--help"])
    out = capsys.readouterr().out
    assert all(name in out for name in STUDIES)


def test_a_wrong_name_or_folder_is_refused_before_any_work(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert run(["reproduce", "-o", str(tmp_path / "new"), "--only", "figure9"]) == 1
    assert run(["reproduce", "-o", str(tmp_path / "file")]) == 1
    errors = capsys.readouterr().err
    assert "figure2, figure3" in errors and "is a file" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["file"]

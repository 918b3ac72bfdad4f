"""A kernel's name has a checksum of its own folder and of simd/, so it may use nothing else."""

import ast
from pathlib import Path

import pytest

import filtrun
from filtrun.simd import compilation

PACKAGE = Path(filtrun.__file__).parent
COMPILED = [*sorted(PACKAGE.rglob("kernels/*.py")), *sorted(PACKAGE.glob("simd/*.py"))]
# An annotation leaves no trace in machine code, and neither does a function that is not compiled.
HARMLESS = {"filtrun.arrays.Array", "filtrun.arrays.frozen"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def dotted(path):
    return ".".join(path.relative_to(PACKAGE.parent).parts)


@pytest.mark.parametrize("path", COMPILED, ids=dotted)
def test_kernels_import_only_what_their_checksum_covers(path):
    covered = (f"{dotted(path.parent)}.", "filtrun.simd.")
    ours = {name for name in imports(path) if name.startswith("filtrun")}
    assert not {name for name in ours - HARMLESS if not name.startswith(covered)}


def test_nothing_is_compiled_outside_those_folders():
    compilers = ("filtrun.simd.compilation", "numba")
    users = {
        path
        for path in PACKAGE.rglob("*.py")
        if any(name.startswith(compilers) for name in imports(path))
    }
    assert users
    assert users <= set(COMPILED)


def test_a_change_to_a_neighbouring_file_changes_the_checksum(tmp_path):
    checksum = compilation._checksum.__wrapped__
    (tmp_path / "neighbour.py").write_text("STEP = 1")
    before = checksum(tmp_path)
    (tmp_path / "neighbour.py").write_text("STEP = 2")
    assert checksum(tmp_path) != before

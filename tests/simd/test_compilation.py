import ast
import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import event

import filtrun
from filtrun.simd.compilation import kernel, on_compilation, routine

PACKAGE = Path(filtrun.__file__).parent
COMPILED = [
    *sorted(PACKAGE.rglob("kernels/*.py")),
    *sorted(PACKAGE.glob("simd/*.py")),
    PACKAGE / "data" / "batching.py",
]
# An annotation leaves no trace in machine code, and neither does a function that is not compiled.
HARMLESS = {"filtrun.arrays.Array", "filtrun.arrays.frozen"}
DECORATORS = ("kernel", "routine", "inlined")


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
def test_kernels_import_only_what_their_fingerprint_covers(path):
    covered = (f"{dotted(path.parent)}.", "filtrun.simd.")
    ours = {name for name in imports(path) if name.startswith("filtrun")}
    assert not {name for name in ours - HARMLESS if not name.startswith(covered)}


def test_nothing_is_compiled_outside_those_folders():
    compilers = (*(f"filtrun.simd.compilation.{name}" for name in DECORATORS), "numba")
    users = {
        path
        for path in PACKAGE.rglob("*.py")
        if any(name.startswith(compilers) for name in imports(path))
    }
    assert users
    assert users <= set(COMPILED)


def fresh_kernel():
    """The same kernel each time, as a new process would find it."""

    def triple(x):
        return 3 * x

    return kernel(triple)


def compilations(value=7):
    triple = fresh_kernel()
    assert triple(value) == 3 * value
    return sum(triple.stats.cache_misses.values())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def flip_in_machine_code(content):
    at = len(content) // 8
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: b""),
        ("nbi", lambda content: content[:40]),
        ("nbc", lambda content: bytes(len(content))),
        ("nbc", lambda content: content[:-100]),
        ("nbc", flip_in_machine_code),
    ],
)
def test_a_damaged_cache_is_compiled_again_and_mended(cache, suffix, damage):
    assert [compilations(), compilations()] == [1, 0]
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_code_that_was_filed_under_other_types_is_not_run(cache):
    assert [compilations(7), compilations(0.5)] == [1, 1]
    for_integers, for_floats = sorted(cache.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert [compilations(0.5), compilations(0.5)] == [1, 0]


def test_a_kernel_runs_when_the_disk_is_full(cache, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.replace", fail)
    assert [compilations(), compilations()] == [1, 1]


def test_a_kernel_runs_when_its_index_can_be_neither_read_nor_replaced(cache):
    compilations()
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert compilations() == 1


def test_a_kernel_runs_where_no_folder_is_writable(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert [compilations(), compilations()] == [1, 1]


ALLOCATING = """
import numba
import numpy as np
from filtrun.simd.compilation import kernel

@numba.njit(_nrt=True)
def last_of(n):
    return np.arange(n)[-1]

@kernel
def outer(n):
    return last_of(n)

print(outer(5), len(outer.stats.cache_hits))
"""


def printed(script, **settings):
    """The words that a script prints in a new process, with a cache beside it."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(script.parent / "cache")} | settings
    return subprocess.check_output([sys.executable, script], env=environment, text=True).split()


def test_a_cached_kernel_that_needs_the_runtime_loads_in_a_new_process(tmp_path):
    script = tmp_path / "allocating.py"
    script.write_text(ALLOCATING)
    assert [printed(script), printed(script)] == [["4", "0"], ["4", "1"]]


STEPPING = """
from filtrun.simd.compilation import kernel
from neighbour import STEP

@kernel
def step(x):
    return x + STEP

print(step(0), len(step.stats.cache_hits))
"""


@pytest.fixture
def stepping(tmp_path):
    (tmp_path / "neighbour.py").write_text("STEP = 1")
    (tmp_path / "stepping.py").write_text(STEPPING)
    return tmp_path / "stepping.py"


def test_a_change_to_a_neighbouring_file_is_compiled(stepping):
    assert printed(stepping) == ["1", "0"]
    stepping.with_name("neighbour.py").write_text("STEP = 20")
    assert printed(stepping) == ["20", "0"]


def test_two_kinds_of_processor_never_write_to_the_same_file(stepping, tmp_path):
    def written_by(processor):
        """Each finds the cache empty, as when both start at once."""
        assert printed(stepping, **processor) == ["1", "0"]
        files = set(tmp_path.rglob("*.nb[ic]"))
        for file in files:
            file.unlink()
        return files

    ours, theirs = written_by({}), written_by({"NUMBA_CPU_NAME": "generic"})
    assert len(ours) == len(theirs) == 2
    assert not ours & theirs


def test_kernels_count_no_references(cache):
    def counts_references(compile_helper, compile_caller):
        first = compile_helper(lambda pair: pair[0][0])
        caller = compile_caller(lambda cells: first((cells[1:], cells)))
        assert caller(np.arange(4)) == 1
        (code,) = caller.inspect_llvm().values()
        return "@NRT_" in code

    assert counts_references(numba.njit, numba.njit)
    assert not counts_references(routine, kernel)


def test_a_kernel_cannot_allocate(cache):
    with pytest.raises(numba.NumbaError, match=r"NRT|array passed into"):
        kernel(lambda n: np.empty(n))(3)


def test_compilation_is_told_once_and_loading_from_the_cache_is_not(cache):
    def times_told():
        told, triple = [], fresh_kernel()
        with on_compilation(lambda: told.append(True)):
            assert triple(1) + triple(1.5) == 7.5
        return len(told)

    assert [times_told(), times_told()] == [1, 0]


ENDING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


class SignalInFinalizer(event.Listener):
    """Sends a signal where Python discards exceptions, as it does in LLVM's callbacks."""

    def __init__(self, number):
        self.unsent = [number]

    def on_start(self, _):
        class Doomed:
            def __del__(_):
                signal.raise_signal(self.unsent.pop())

        if self.unsent:
            Doomed()

    def on_end(self, _):
        pass


@pytest.fixture
def double(cache):
    handlers = {signal.SIGINT: signal.default_int_handler}
    handlers |= dict.fromkeys(ENDING, lambda number, _: sys.exit(number))
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield kernel(lambda x: 2 * x)
    after = {number: signal.signal(number, handler) for number, handler in before.items()}
    assert after == handlers


@pytest.mark.parametrize(
    ("number", "stop"),
    [(signal.SIGINT, KeyboardInterrupt), *((each, SystemExit) for each in ENDING)],
)
def test_a_signal_during_compilation_stops_the_call_at_once(double, number, stop):
    with event.install_listener("numba:compile", SignalInFinalizer(number)), pytest.raises(stop):
        double(1)
    assert not double.signatures
    assert double(21) == 42


@pytest.mark.usefixtures("double")
def test_a_signal_while_a_kernel_is_loaded_stops_the_call():
    assert compilations() == 1
    triple, sender = fresh_kernel(), SignalInFinalizer(signal.SIGINT)
    with event.install_listener("numba:llvm_lock", sender), pytest.raises(KeyboardInterrupt):
        triple(7)


def test_another_thread_can_compile(double):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(double, 21).result() == 42

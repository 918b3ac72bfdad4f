import numba
import numpy as np
import pytest
from numba.core import types
from numba.core.registry import cpu_target

from filtrun.simd.compilation import kernel, routine


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def test_a_helper_gets_no_machine_code_of_its_own():
    @routine
    def halved(x):
        return x / 2

    @kernel
    def quartered(x):
        return halved(halved(x))

    assert quartered(6.0) == 1.5
    (helper,) = halved.overloads.values()
    assert helper.library.get_pointer_to_function(helper.fndesc.mangled_name) == 0


def test_a_function_that_a_kernel_compiled_first_can_be_called_from_python():
    @numba.njit
    def cube(x):
        return x**3

    @kernel
    def inner(x):
        return cube(x) + 1

    @kernel
    def outer(x):
        return 2 * inner(x)

    @numba.njit
    def cubes(n):
        return np.array([x**3 for x in range(n)])

    assert (outer(2), inner(2), cube(2)) == (18, 9, 8)
    assert cubes(3).tolist() == [0, 1, 8]


def test_numba_is_left_as_it_was_even_by_a_kernel_that_fails():
    def state():
        return cpu_target.target_context.codegen()._library_class, types.Function.get_call_type

    @kernel
    def broken(x):
        return x.no_such_field

    before = state()
    with pytest.raises(numba.TypingError, match="no_such_field"):
        broken(1)
    assert state() == before

import numba

from filtrun.simd.watching import on_compilation


def test_compilation_is_told_once_and_loading_from_the_cache_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def double(x):
        return 2 * x

    def times_told():
        told, kernel = [], numba.njit(cache=True)(double)
        with on_compilation(lambda: told.append(True)):
            assert kernel(1) + kernel(1.5) == 5
        return len(told)

    assert [times_told(), times_told()] == [1, 0]

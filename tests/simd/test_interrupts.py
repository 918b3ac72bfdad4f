import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
from numba.core import event

from filtrun.simd.compilation import kernel


class SignalInFinalizer(event.Listener):
    """Sends a signal where Python discards exceptions, as it does in LLVM's callbacks."""

    def __init__(self, number, moment):
        self.number = number
        self.moment = moment

    def send(self, moment):
        class Doomed:
            def __del__(_):
                signal.raise_signal(self.number)

        if moment == self.moment:
            Doomed()

    def on_start(self, _):
        self.send("start")

    def on_end(self, _):
        self.send("end")


@pytest.fixture
def double(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    handlers = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: lambda number, _: sys.exit(number),
    }
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield kernel(lambda x: 2 * x)
    after = {number: signal.signal(number, handler) for number, handler in before.items()}
    assert after == handlers


@pytest.mark.parametrize("moment", ["start", "end"])
@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_during_compilation_stops_the_call(double, number, stop, moment):
    sender = SignalInFinalizer(number, moment)
    with event.install_listener("numba:compile", sender), pytest.raises(stop):
        double(1)
    # An early signal does not wait for the compiler to finish.
    assert bool(double.signatures) == (moment == "end")
    assert double(21) == 42


def test_another_thread_can_compile(double):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(double, 21).result() == 42

"""What programs do around a model. Each scene is a whole process: `process_scenes.py NAME`.

The variables say how the engines are reached, and whether the device `accel` is used.
"""

import faulthandler
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

DEVICE = os.environ["SCENE_DEVICE"]
if DEVICE == "accel":
    import torch_accel  # noqa: F401

# A hang ends the process, and shows where it is.
PATIENCE_SECONDS = 120
faulthandler.register(signal.SIGALRM, chain=True)
signal.alarm(PATIENCE_SECONDS)
os.register_at_fork(after_in_child=lambda: signal.alarm(PATIENCE_SECONDS))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv2d(3, 8, 3, padding=1), nn.LSTM(64, 32, batch_first=True)

    def forward(self, x):
        return self.lstm(self.conv(x).relu().transpose(1, 2).flatten(2).sin())[0]


def ran(counter):
    return sys.modules["_torch_accel._C"].stats()[counter]


def made():
    torch.manual_seed(0)
    return Model().eval(), torch.randn(1, 3, 24, 8)


def check(model, x, rows=24):
    """Against float64, which no engine takes."""
    with torch.no_grad():
        got = model(x[:, :, :rows].to(DEVICE)).cpu()
        want = EXACT(x[:, :, :rows].double())
    assert (got - want).abs().max() < 1e-4


def use(_=None):
    before = ran("pim_ops")
    check(FRESH.to(DEVICE), X)
    assert ran("pim_ops") > before
    return os.getpid()


FRESH, X = made()
EXACT = made()[0].double()


def eight_threads():
    eager = FRESH.to(DEVICE)
    scripted, start = torch.jit.script(eager), threading.Barrier(8)

    def work(number):
        start.wait()
        for call in range(12):
            check(scripted if (number + call) % 3 else eager, X, rows=21 + call % 4)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert ran("pim_ops") >= 96
    assert ran("fusion_groups") > 0


def data_loader():
    for _ in range(2):  # The second epoch forks after use.
        workers = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=use, timeout=100)
        assert len({*workers, use()}) == 3


def in_forked_child():
    if (child := os.fork()) == 0:
        torch.set_num_threads(1)  # As stock needs, whose OpenMP threads are gone.
        use()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0


def fork_before_and_after_use():
    in_forked_child()
    use()
    in_forked_child()
    use()


def fork_while_a_thread_computes():
    stop = threading.Event()

    def work():
        while not stop.is_set():
            check(FRESH, X)

    use()
    with ThreadPoolExecutor(1) as pool:
        worked = pool.submit(work)
        try:
            for _ in range(3):
                time.sleep(random.uniform(0, 0.01))
                forked = multiprocessing.get_context("fork").Process(target=use_alone)
                forked.start()
                forked.join()
                assert forked.exitcode == 0
        finally:
            stop.set()
        worked.result()


def use_alone():
    torch.set_num_threads(1)
    use()


def spawn():
    use()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(use) != os.getpid()


def ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    use()
    long_input = torch.randn(1, 3, 20_000, 8).to(DEVICE)
    for is_caught in (True, False):
        threading.Timer(random.uniform(0.01, 0.1), os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            with torch.no_grad():
                while True:
                    FRESH(long_input)
        except KeyboardInterrupt:
            if not is_caught:
                raise
        use()


def exit_after_backward():
    FRESH.to(DEVICE)(X.to(DEVICE)).square().sum().backward()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""One contender's process. It answers requests on the connection whose descriptor it is given."""

import sys
import time
import warnings
from multiprocessing.connection import Connection

import torch
import workloads

WARM_UP_CALLS = 3


def counters():
    native = sys.modules.get("_torch_accel._C")
    return native.stats() if native else {}


class Session:
    def load(self, workload, arguments, threads):
        """Return the output and the counters of one warm call."""
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        self.job = getattr(workloads, workload)(**arguments)
        self.job()
        self.after_first_call = counters()
        for _ in range(WARM_UP_CALLS):
            before = counters()
            output = self.job()
        return output.detach().numpy(), {k: v - before[k] for k, v in counters().items()}

    def time(self, calls):
        """Seconds per call, after one that brings the model back into the caches."""
        self.job()
        start = time.perf_counter()
        for _ in range(calls):
            self.job()
        return (time.perf_counter() - start) / calls

    def late_weight_loads(self):
        name = "pim_weight_loads"
        return counters().get(name, 0) - self.after_first_call.get(name, 0)


def serve(connection):
    session = Session()
    while request := connection.recv():
        method, arguments = request
        try:
            connection.send(getattr(session, method)(*arguments))
        except Exception as error:
            connection.send(RuntimeError(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    with torch.no_grad():
        serve(Connection(int(sys.argv[1])))

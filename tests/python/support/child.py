"""Calls in a process that may crash or hang."""

import contextlib
import multiprocessing


class ChildLostError(Exception):
    pass


def serve(function, connection):
    connection.send("ready")
    with contextlib.suppress(EOFError):
        while True:
            connection.send(function(*connection.recv()))


class Child:
    """Calls a function in another process, and replaces that after a crash or a hang."""

    def __init__(self, function, seconds):
        self._function, self._seconds, self._process = function, seconds, None

    def __call__(self, *arguments):
        if self._process is None:
            self._start()
        self._connection.send(arguments)
        if not self._connection.poll(self._seconds):
            self.stop()
            raise ChildLostError(f"hang: no result after {self._seconds:g} s")
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise ChildLostError(f"crash: exit status {self.stop()}") from None

    def _start(self):
        context = multiprocessing.get_context("spawn")  # OpenCL does not survive a fork.
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(self._function, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._connection.recv()

    def stop(self):
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        return process.exitcode

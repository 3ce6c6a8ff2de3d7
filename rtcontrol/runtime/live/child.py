"""Start, watch and restart one stage's process."""

import contextlib
import multiprocessing
import signal
import time

from rtcontrol.runtime.live import stage
from rtcontrol.runtime.live.messages import Report
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.tuning import raise_priority

FROZEN_AFTER_S = 2.0
_START_WITHIN_S = 300.0  # a first start compiles, and loading CUDA is slow too
_FIRST_PAUSE_S, _MAX_PAUSE_S = 0.25, 10.0
# Windows supports only spawn, and camera libraries do not survive a fork.
_SPAWN = multiprocessing.get_context("spawn")


class Child:
    def __init__(
        self, name: str, work: str, instance: Instance, *arguments: object, high_priority: bool = False
    ) -> None:
        self.name, self._work, self._instance, self._arguments = name, work, instance, arguments
        self._high_priority, self.restarts = high_priority, 0
        self.last_failure: str | None = None  # why it last failed
        self._pause_s = _FIRST_PAUSE_S
        self.alive_s = _SPAWN.RawValue("d")  # when the process last ran; updated even during long work
        self._start()

    def _start(self) -> None:
        child_end, self._pipe = _SPAWN.Pipe(duplex=False)
        arguments = (self.name, self._work, self._instance, child_end, self.alive_s, *self._arguments)
        self._process = _SPAWN.Process(target=stage.main, args=arguments, name=self.name)
        # The child inherits this, so Ctrl-C during its imports prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self._process.start()
        finally:
            signal.signal(signal.SIGINT, handler)
        child_end.close()
        if self._high_priority:
            raise_priority(self._process.pid)
        self.report: Report | None = None
        self.reported_s = self._started_s = time.perf_counter()
        self._restart_at_s: float | None = None

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._restart_at_s is None else None

    @property
    def is_ready(self) -> bool:
        return self.report is not None and self.report.error is None and self._restart_at_s is None

    def update(self, report: Report) -> bool:
        """Returns False for a late report from a process that has been replaced."""
        if report.pid == self.pid:
            self.report, self.reported_s = report, time.perf_counter()
        return report.pid == self.pid

    def check(self, now_s: float) -> str | None:
        """Returns the cause of a new failure. The process is then killed, and restarted after a pause."""
        if self._restart_at_s is not None:
            if now_s >= self._restart_at_s and not self._process.is_alive():
                self.restarts += 1
                self._pipe.close()
                self._start()
            return None
        if self.report is not None and self.report.error is not None:
            self.last_failure = self.report.error
        elif (code := self._process.exitcode) is not None:
            if code == 0 and now_s - self.reported_s < 0.3:  # its last report, with the cause, may be on its way
                return None
            self.last_failure = f"the {self.name} process ended with code {code}"
        elif now_s - self.reported_s > (FROZEN_AFTER_S + self.report.busy_s if self.report else _START_WITHIN_S):
            self.last_failure = f"the {self.name} process froze"
        else:
            return None
        self._kill()
        self._pause_s = _FIRST_PAUSE_S if now_s - self._started_s > 60 else min(2 * self._pause_s, _MAX_PAUSE_S)
        self._restart_at_s, self.report = now_s + self._pause_s, None
        return self.last_failure

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):  # it may be dead already
            self._pipe.send_bytes(b"stop")

    def finish(self, until_s: float) -> None:
        self._process.join(max(0.0, until_s - time.perf_counter()))
        self._kill()
        self._process.join()
        self._pipe.close()

    def _kill(self) -> None:
        with contextlib.suppress(PermissionError):  # Windows raises this for a process that is already exiting
            self._process.kill()

"""Code common to all stage processes: receive heartbeats, send reports, and exit with the supervisor."""

import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import zmq

from rtcontrol.interfaces.errors import InputError
from rtcontrol.runtime.live.messages import PULSE_EVERY_S, REPORT_EVERY_S, Heartbeat, Report
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.tuning import tune_process

if TYPE_CHECKING:
    from multiprocessing.connection import _ConnectionBase

_GRACE_S = 1.5
_PULSING = ("camera", "inference")  # the controller has the dead-man timer instead


class Stage:
    def __init__(self, name: str, instance: Instance) -> None:
        self.name, self.instance, self.addresses = name, instance, instance.addresses
        self.running, self.grace_s = True, _GRACE_S
        self.heartbeat = Receiver(Heartbeat, zmq.SUB, self.addresses["heartbeat"], newest=True)
        self._reports = Sender(zmq.PUSH, self.addresses["reports"])
        self._reported_s = 0.0

    def wait_for(
        self, condition: Callable[[Heartbeat], object], *, ready: Callable[[], None] | None = None
    ) -> Heartbeat:
        """The first heartbeat that meets the condition, calling `ready` meanwhile. Exits if told to stop."""
        while self.running:
            if ready and self.report_is_due:
                ready()
            self.heartbeat.socket.poll(50)
            if (heartbeat := self.heartbeat.receive()) and condition(heartbeat):
                return heartbeat
        sys.exit()

    @property
    def report_is_due(self) -> bool:
        return time.perf_counter() - self._reported_s >= REPORT_EVERY_S

    def report(self, **fields: Any) -> None:
        self._reports.send(Report(self.name, os.getpid(), **fields))
        self._reported_s = time.perf_counter()

    def close(self) -> None:
        self.heartbeat.close()
        self._reports.close()


def main(
    name: str, work: str, instance: Instance, pipe: "_ConnectionBase[Any, Any]", pulse: Any, *arguments: object
) -> None:
    """A stage's process. `work` is `module:function`, so that it is imported only here."""
    tune_process()
    stage, orphaned = Stage(name, instance), threading.Event()

    def stop(*_: object) -> None:
        stage.running = False

    def leave() -> None:
        if orphaned.is_set():
            instance.remove()

    def watch() -> None:
        try:
            while name in _PULSING and not pipe.poll():
                pulse.value = time.perf_counter()
                time.sleep(PULSE_EVERY_S)
            pipe.recv_bytes()
        except (EOFError, OSError):  # the pipe closes whenever the supervisor dies
            orphaned.set()
        stop()
        time.sleep(stage.grace_s)
        leave()
        os._exit(1)

    # Ctrl-C, Ctrl-Break and hang-up reach every process. Ignore them: the supervisor stops the stages in order.
    for number in signal.Signals:
        if number.name in ("SIGINT", "SIGBREAK", "SIGHUP"):
            signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=watch, daemon=True).start()
    try:
        pkgutil.resolve_name(work)(stage, *arguments)
    except InputError as error:
        stage.report(error=str(error))
    except Exception as error:
        if stage.running:
            traceback.print_exc()
            stage.report(error=f"{type(error).__name__}: {error}")
    finally:
        stage.close()
        zmq.Context.instance().destroy()  # waits for the last messages, among them the dark table
        leave()

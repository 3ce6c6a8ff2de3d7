"""Code common to all stage processes: receive heartbeats, send reports, and exit with the supervisor."""

import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

import zmq

from rtcontrol.interfaces.errors import InputError, message_of
from rtcontrol.runtime.live.messages import PULSE_EVERY_S, REPORT_EVERY_S, Heartbeat, Report, RingLayout
from rtcontrol.runtime.termination import STOP_SIGNALS
from rtcontrol.transport.instance import Instance
from rtcontrol.transport.links import Receiver, Sender
from rtcontrol.transport.tuning import tune_process

Value = TypeVar("Value")
_GRACE_S = 1.5
_MONITORED_STAGES = ("camera", "inference")  # the controller has the dead-man timer instead


class Stage:
    heartbeat: Heartbeat  # the newest one received

    def __init__(self, name: str, instance: Instance) -> None:
        self.name, self.instance, self.addresses = name, instance, instance.addresses
        self.running, self.grace_s = True, _GRACE_S
        self.heartbeats = Receiver(Heartbeat, zmq.SUB, self.addresses["heartbeat"], newest=True)
        self._reports = Sender(zmq.PUSH, self.addresses["reports"])
        self._reported_s = 0.0

    def receive_heartbeat(self) -> bool:
        """Returns whether there was a new one."""
        if heartbeat := self.heartbeats.receive():
            self.heartbeat = heartbeat
        return heartbeat is not None

    def wait_for(self, value: Callable[[Heartbeat], Value | None], *, ready: Callable[[], None] | None = None) -> Value:
        """Wait for a heartbeat whose `value` is true, and return that. Calls `ready` meanwhile. Exits if stopped."""
        while self.running:
            if ready and self.report_is_due:
                ready()
            self.heartbeats.socket.poll(50)
            if self.receive_heartbeat() and (found := value(self.heartbeat)):
                return found
        sys.exit()

    def wait_for_camera(self) -> RingLayout:
        return self.wait_for(lambda heartbeat: heartbeat.layout)

    @property
    def report_is_due(self) -> bool:
        return time.perf_counter() - self._reported_s >= REPORT_EVERY_S

    def report(self, **fields: Any) -> None:
        self._reports.send(Report(self.name, os.getpid(), **fields))
        self._reported_s = time.perf_counter()

    def close(self) -> None:
        self.heartbeats.close()
        self._reports.close()


def main(name: str, work: str, instance: Instance, pipe: Any, alive_s: Any, *arguments: object) -> None:
    """A stage's process. `work` is `module:function`, so that it is imported only here."""
    tune_process()
    stage, orphaned = Stage(name, instance), threading.Event()

    def stop(*_: object) -> None:
        stage.running = False

    def clean_up() -> None:
        if orphaned.is_set():
            instance.remove()

    def watch() -> None:
        try:
            while name in _MONITORED_STAGES and not pipe.poll():
                alive_s.value = time.perf_counter()
                time.sleep(PULSE_EVERY_S)
            pipe.recv_bytes()
        except (EOFError, OSError):  # the pipe closes whenever the supervisor dies
            orphaned.set()
        stop()
        time.sleep(stage.grace_s)
        clean_up()
        os._exit(1)

    # Ctrl-C, Ctrl-Break and hang-up reach every process. Ignore them: the supervisor stops the stages in order.
    for number in (signal.SIGINT, *STOP_SIGNALS):
        signal.signal(number, stop if number == signal.SIGTERM else signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
    try:
        pkgutil.resolve_name(work)(stage, *arguments)
    except InputError as error:
        stage.report(error=str(error))
    except Exception as error:
        if stage.running:
            traceback.print_exc()
            stage.report(error=message_of(error))
    finally:
        stage.close()
        zmq.Context.instance().destroy()  # waits for the last messages, among them the dark table
        clean_up()

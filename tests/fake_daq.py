"""An X-series card, behind NI's gRPC interface on loopback or, with `fake_daq_library`, behind its C library.

It holds what NI documents. Samples pass from the host's buffer through the card's FIFO to a clock, and can underflow.
Outputs keep their last value. A write or a start commits a task, which takes time. Channels are reserved by one task,
and tasks outlive a client of the server. An expired watchdog forces its line and ignores writes until it is cleared.
Until then it also refuses a reset, and a task that would set a line's direction.
"""

import functools
import math
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
from nidaqmx._stubs import nidaqmx_pb2 as messages
from nidaqmx._stubs import nidaqmx_pb2_grpc
from nidaqmx.constants import Level, RegenerationMode, TaskMode, WDTTaskAction

GATE, INTERLOCK = "Dev1/port0/line0", "Dev1/port0/line1"
OUTPUTS, LINES = "Dev1/ao0, Dev1/ao1, Dev1/ao2, Dev1/ao3", f"{GATE}, {INTERLOCK}"
TIME_BASE = 100e6
FIFO_SAMPLES = 8191  # shared by the channels


class DaqError(Exception):
    pass


def rpc(method):
    @functools.wraps(method)
    def serve(self, request, context):
        try:
            return getattr(messages, f"{method.__name__}Response")(**self.call(method.__name__, request))
        except DaqError as error:
            code = error.args[0]
        written = [("ni-samps-per-chan-written", "0")] if method.__name__.startswith("Write") else []
        context.set_trailing_metadata([("ni-error", str(code)), *written])
        return context.abort(grpc.StatusCode.UNKNOWN, f"Error {code}")

    return serve


class FakeDaq(nidaqmx_pb2_grpc.NiDAQmxServicer):
    def __init__(self):
        self.lock, self.tasks = threading.RLock(), {}
        self.fastest, self.interlock_closed, self.failing = 1.54e6, True, ()
        # What every call takes; what three kinds take on top of that; and the way from the buffer to the FIFO.
        self.call_s = self.commit_s = self.watchdog_start_s = self.watchdog_reset_s = self.transfer_s = 0.0
        self.gate, self.expired, self.expires_s, self.guarded = False, False, math.inf, {}
        self.held = np.zeros(3)  # on the outputs, the amplitude last
        self.writes, self.longest_lead_s, self.underflows = deque(maxlen=400), 0.0, 0
        self.lowest, self.highest = math.inf, -math.inf
        self._now_s, self._lit_s, self._outputs = time.perf_counter(), -math.inf, None

    def call(self, name, request):
        """At the worst moments: a reading is taken as its call begins, and anything else acts as its call ends."""
        task = self.tasks.get(request.task.name) if hasattr(request, "task") else None
        takes_s, reads = self.call_s + self._extra_s(name, task, request), name.startswith(("Get", "Read"))
        if takes_s and not reads:
            time.sleep(takes_s)
        with self.lock:
            self.advance()
            if name in self.failing:
                raise DaqError(-50405)
            answer = getattr(FakeDaq, name).__wrapped__(self, task, request) or {}
        if takes_s and reads:
            time.sleep(takes_s)
        return answer

    def _extra_s(self, name, task, request):
        action = getattr(request, "action_raw", None)
        if name == "ControlWatchdogTask":
            return self.watchdog_reset_s * (action == WDTTaskAction.RESET_TIMER.value)
        if name == "StartTask" and task.timeout:
            return self.watchdog_start_s
        if name in ("StartTask", "WriteAnalogF64") or (name, action) == ("TaskControl", TaskMode.TASK_COMMIT.value):
            was_committed, task.committed = task.committed, True
            return 0.0 if was_committed else self.commit_s
        return 0.0

    def __enter__(self):
        self._pool = ThreadPoolExecutor(2)
        self._server = grpc.server(self._pool)
        nidaqmx_pb2_grpc.add_NiDAQmxServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._pool.shutdown()

    def table(self, **changes):
        wires = {"device": "Dev1", "x": "ao0", "y": "ao1", "amplitude": "ao2", "gate": "port0/line0"}
        table = {"type": "nidaq", "grpc": self.address, "beam_diameter_mm": 1.6, "lead_ms": 40} | wires | changes
        return {key: value for key, value in table.items() if value is not None}

    def end_local_process(self):
        """The worst that NI leaves open: its tasks are cleared, the watchdog with them, and every output is held."""
        with self.lock:
            self.advance()
            for task in list(self.tasks.values()):
                FakeDaq.ClearTask.__wrapped__(self, task, None)

    def last_lit_s(self):
        with self.lock:
            self.advance()
            return self._lit_s

    def is_lit(self):
        return time.perf_counter() - self.last_lit_s() < 0.01

    def starve(self):
        """As when the bus is too busy to refill the card's own memory."""
        with self.lock:
            self.advance()
            self._underflow(self._outputs)

    def _underflow(self, task):
        task.running, task.error, self.underflows = False, -200290, self.underflows + 1

    def advance(self):
        now_s, task = time.perf_counter(), self._outputs
        open_until_s = min(now_s, self.expires_s) if self.gate else -math.inf
        if task and task.running:
            due = int((now_s - task.started_s) * task.rate)
            while task.queue and task.generated < due:
                if task.queue[0][0] > task.started_s + (task.generated + 1) / task.rate:
                    break  # it reached the FIFO too late
                arrives_s, chunk = task.queue.popleft()
                played, rest = np.split(chunk, [due - task.generated], axis=1)
                times_s = task.started_s + (task.generated + np.flatnonzero(played[-1] > 0)) / task.rate
                self._lit_s = times_s[times_s <= open_until_s].max(initial=self._lit_s)
                task.generated, self.held = task.generated + played.shape[1], played[:, -1]
                task.queue.extendleft([(arrives_s, rest)] if rest.size else [])
            if task.generated < due:
                self._underflow(task)
        if self.held[-1] > 0 and open_until_s > self._now_s:
            self._lit_s = max(self._lit_s, open_until_s)
        if now_s >= self.expires_s:
            self.expired, self.expires_s = True, math.inf
            self.gate = self.gate and self.guarded.get(GATE) != Level.LOW.value
        self._now_s = now_s

    def _create(self, name, **fields):
        new = name not in self.tasks
        if new:
            self.tasks[name] = SimpleNamespace(name=name, channels=[], timeout=None, rate=0, running=False, error=0)
            vars(self.tasks[name]).update(fields, queue=deque(), written=0, generated=0, regenerates=True, room=0)
            self.tasks[name].committed = self.tasks[name].stays_committed = False
        return {"task": {"name": name}, "new_session_initialized": new}

    def _add(self, task, channel):
        if any(channel in other.channels for other in self.tasks.values()):
            raise DaqError(-50103)
        task.channels.append(channel)

    @rpc
    def GetSystemInfoAttributeString(self, _, request):
        return {"value": "Dev1"}

    @rpc
    def GetSystemInfoAttributeUInt32(self, _, request):
        return {"value": 24}  # each part of the driver's version

    @rpc
    def GetDeviceAttributeString(self, _, request):
        return {"value": OUTPUTS if request.attribute_raw == messages.DEVICE_ATTRIBUTE_AO_PHYSICAL_CHANS else LINES}

    @rpc
    def CreateTask(self, _, request):
        return self._create(request.session_name)

    @rpc
    def CreateWatchdogTimerTaskEx(self, _, request):
        return self._create(request.session_name, timeout=request.timeout)

    @rpc
    def GetTaskAttributeString(self, task, request):
        return {
            "value": task.name if request.attribute_raw == messages.TASK_ATTRIBUTE_NAME else ", ".join(task.channels)
        }

    @rpc
    def CreateAOVoltageChan(self, task, request):
        self._add(task, request.physical_channel)
        self._outputs, task.range_v = task, (request.min_val, request.max_val)

    @rpc
    def CreateDOChan(self, task, request):
        self._add(task, request.lines)

    @rpc
    def CreateDIChan(self, task, request):
        self._add(task, request.lines)

    @rpc
    def CfgSampClkTiming(self, task, request):
        if request.rate > self.fastest:
            raise DaqError(-200332)
        task.rate = TIME_BASE / round(TIME_BASE / request.rate)

    @rpc
    def GetTimingAttributeDouble(self, task, request):
        return {
            "value": task.rate if request.attribute_raw == messages.TIMING_ATTRIBUTE_SAMP_CLK_RATE else self.fastest
        }

    @rpc
    def SetWriteAttributeInt32(self, task, request):
        assert request.attribute_raw == messages.WRITE_ATTRIBUTE_REGEN_MODE
        task.regenerates = request.value_raw == RegenerationMode.ALLOW_REGENERATION.value

    @rpc
    def SetBufferAttributeUInt32(self, task, request):
        task.room = request.value

    @rpc
    def GetWriteAttributeUInt64(self, task, request):
        return {"value": task.generated}

    @rpc
    def WriteAnalogF64(self, task, request):
        assert not task.regenerates
        samples = np.array(request.write_array).reshape(len(task.channels), request.num_samps_per_chan)
        self.lowest, self.highest = np.minimum(self.lowest, samples.min()), np.maximum(self.highest, samples.max())
        if task.error:
            raise DaqError(task.error)
        if not (task.range_v[0] <= samples.min() and samples.max() <= task.range_v[1]):
            raise DaqError(-200561)
        in_fifo = FIFO_SAMPLES // len(task.channels) if task.running else 0
        if task.written + samples.shape[1] - task.generated > task.room + in_fifo:
            raise DaqError(-200292)
        task.queue.append((self._now_s + self.transfer_s * task.running, samples))  # a start fills the FIFO first
        self.writes.append(samples)
        task.written += samples.shape[1]
        self.longest_lead_s = max(self.longest_lead_s, (task.written - task.generated) / task.rate)
        return {"samps_per_chan_written": samples.shape[1]}

    @rpc
    def WriteDigitalLines(self, task, request):
        assert task.channels == [GATE]
        self.gate = self.gate if self.expired else bool(request.write_array[0])
        return {"samps_per_chan_written": 1}

    @rpc
    def ReadDigitalLines(self, task, request):
        return {"read_array": bytes([self.interlock_closed]), "samps_per_chan_read": 1, "num_bytes_per_samp": 1}

    @rpc
    def CfgWatchdogDOExpirStates(self, task, request):
        self.guarded = {request.channel_names: request.expir_state_array[0]}

    @rpc
    def ControlWatchdogTask(self, task, request):
        if request.action_raw == WDTTaskAction.CLEAR_EXPIRATION.value:
            self.expired = False
        elif self.expired:
            raise DaqError(-200644)
        elif task.running:
            self.expires_s = self._now_s + task.timeout

    @rpc
    def GetWatchdogAttributeBool(self, task, request):
        return {"value": self.expired}

    @rpc
    def StartTask(self, task, request):
        if task is self._outputs and not task.queue:
            raise DaqError(-200462)
        if self.expired and task.channels in ([GATE], [INTERLOCK]):
            raise DaqError(-201434)
        task.running, task.started_s = True, self._now_s
        if task.timeout:
            self.expires_s = self._now_s + task.timeout

    @rpc
    def StopTask(self, task, request):
        task.running, task.committed, error, task.error = False, task.stays_committed, task.error, 0
        if task.timeout:
            self.expires_s = math.inf
        if error:
            raise DaqError(error)

    @rpc
    def TaskControl(self, task, request):
        task.stays_committed = request.action_raw == TaskMode.TASK_COMMIT.value
        if not task.stays_committed:
            assert request.action_raw == TaskMode.TASK_UNRESERVE.value
            task.queue, task.written, task.generated, task.committed = deque(), 0, 0, False

    @rpc
    def ClearTask(self, task, request):
        self.tasks.pop(task.name).running = False
        if task.timeout:
            self.expires_s = math.inf

"""An X-series card behind NI's gRPC interface, on loopback. It consumes samples on a clock, and can underflow.

It holds what NI documents: outputs keep their last value, channels are reserved by one task, tasks outlive
their client, and an expired watchdog forces its line and ignores writes until it is cleared. Until then it also
refuses a reset, and a task that would set a line's direction.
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


class DaqError(Exception):
    pass


def rpc(method):
    @functools.wraps(method)
    def serve(self, request, context):
        with self.lock:
            self.advance()
            try:
                if method.__name__ in self.failing:
                    raise DaqError(-50405)
                task = self.tasks.get(request.task.name) if hasattr(request, "task") else None
                return getattr(messages, f"{method.__name__}Response")(**(method(self, task, request) or {}))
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
        self.gate, self.expired, self.expires_s, self.guarded = False, False, math.inf, {}
        self.held = np.zeros(3)  # on the outputs, the amplitude last
        self.writes, self.longest_lead_s, self.underflows = deque(maxlen=400), 0.0, 0
        self.lowest, self.highest = math.inf, -math.inf
        self._now_s, self._lit_s, self._outputs = time.perf_counter(), -math.inf, None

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
                chunk = task.queue.popleft()
                played, rest = np.split(chunk, [due - task.generated], axis=1)
                times_s = task.started_s + (task.generated + np.flatnonzero(played[-1] > 0)) / task.rate
                self._lit_s = times_s[times_s <= open_until_s].max(initial=self._lit_s)
                task.generated, self.held = task.generated + played.shape[1], played[:, -1]
                task.queue.extendleft([rest] if rest.size else [])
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
        if task.written + samples.shape[1] - task.generated > task.room:
            raise DaqError(-200292)
        task.queue.append(samples)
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
        task.running, error, task.error = False, task.error, 0
        if task.timeout:
            self.expires_s = math.inf
        if error:
            raise DaqError(error)

    @rpc
    def TaskControl(self, task, request):
        assert request.action_raw == TaskMode.TASK_UNRESERVE.value
        task.queue, task.written, task.generated = deque(), 0, 0

    @rpc
    def ClearTask(self, task, request):
        self.tasks.pop(task.name).running = False
        if task.timeout:
            self.expires_s = math.inf

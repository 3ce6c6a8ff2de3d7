"""The card's four DAQmx tasks: analog outputs, gate, gate watchdog and interlock."""

import contextlib
import socket
import statistics
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from rtcontrol.interfaces.arrays import Array
from rtcontrol.interfaces.errors import InputError
from rtcontrol.interfaces.extras import import_extra
from rtcontrol.interfaces.protocols import DEAD_MAN_S
from rtcontrol.transport.claims import claim
from rtcontrol_drivers.nidaq.settings import NiDaqSettings
from rtcontrol_drivers.nidaq.waveform import wanted_rate

_UNDERFLOWS = (-200290, -200621, -200018, -200016)
_EXPIRED = (-200644, -200678, -201433, -201434)  # an expired watchdog refused a reset, a write or a set-up
_RESERVED = -50103
_BUFFER_S = 1.0  # holds the lead and the longest cycle; never filled, so it adds no latency
_TIMED_CALLS = 31


class FellBehindError(InputError):
    """The host did not serve the card in time."""


class Card:
    """Not thread-safe."""

    def __init__(self, settings: NiDaqSettings) -> None:
        self._settings, self._daq = settings, import_extra("nidaqmx", "nidaq")
        self._constants = import_extra("nidaqmx.constants", "nidaq")
        self.written = self.generated = 0  # `generated` is as last read
        self._started_s, self._fed_s, self.gate_is_open = 0.0, 0.0, False
        calls = ("write", "gate", "position", "interlock", "watchdog")
        self._calls_s = {call: deque[float](maxlen=_TIMED_CALLS) for call in calls}
        self._may_release_watchdog = True
        claim(f"The card {settings.device}")  # by name alone, since one server has many addresses
        with self._errors(), contextlib.ExitStack() as self._tasks:
            self._options = None
            if settings.grpc:
                channel = self._tasks.enter_context(import_extra("grpc", "nidaq").insecure_channel(settings.grpc))
                self._options = self._daq.GrpcSessionOptions(channel, "")
            self._check_channels()
            self._create_gate_task()
            self._open_outputs()
            self._interlock = None
            if settings.interlock:
                task = self._task("interlock")
                task.di_channels.add_di_chan(self._channel_name(settings.interlock))
                task.start()
                self._interlock = import_extra("nidaqmx.stream_readers", "nidaq").DigitalSingleChannelReader(
                    task.in_stream
                )
            self._opened = self._tasks.pop_all()

    def _channel_name(self, channel: str) -> str:
        return f"{self._settings.device}/{channel}"

    def _check_channels(self) -> None:
        system, settings = import_extra("nidaqmx.system", "nidaq").System, self._settings
        devices = (system.remote(self._options) if self._options else system.local()).devices
        if settings.device not in devices.device_names:
            found = ", ".join(devices.device_names) or "none"
            raise InputError(f"deflector.device: there is no card {settings.device}. The cards are: {found}.")
        device = devices[settings.device]
        offered = dict.fromkeys(("x", "y", "amplitude"), device.ao_physical_chans)
        for key, channels in (offered | {"gate": device.do_lines, "interlock": device.di_lines}).items():
            names = [name.partition("/")[2] for name in channels.channel_names]
            if (wanted := getattr(settings, key)) and wanted not in names:
                raise InputError(f"deflector.{key}: {settings.device} has no {wanted}. It has: {', '.join(names)}.")

    def _task(self, job: str, *watchdog: Any) -> Any:
        name = f"rtcontrol {socket.gethostname().partition('.')[0]} {self._settings.device} {job}"

        def create() -> Any:
            if watchdog:
                return watchdog[0](self._settings.device, name, DEAD_MAN_S, grpc_options=self._options)
            return self._daq.Task(name, grpc_options=self._options)

        if self._options:  # a gRPC server keeps a dead process's tasks, which reserve the channels
            create().close()
        task = create()

        def release() -> None:
            if self._may_release_watchdog or not watchdog:
                self._ignoring_errors(task.close)

        self._tasks.callback(release)
        return task

    def _create_gate_task(self) -> None:
        """Create the gate task, and set the gate low before removing a dead process's watchdog."""
        watchdog = import_extra("nidaqmx.system.watchdog", "nidaq")
        line, task = self._channel_name(self._settings.gate), self._task("gate")
        task.do_channels.add_do_chan(line)
        with contextlib.suppress(FellBehindError), self._errors():
            task.start()
        self._gate = import_extra("nidaqmx.stream_writers", "nidaq").DigitalSingleChannelWriter(task.out_stream)
        self._ignoring_errors(lambda: self._gate.write_one_sample_one_line(False))  # an expired watchdog may refuse it
        self._watchdog = self._task("watchdog", watchdog.WatchdogTask)
        self._watchdog.cfg_watchdog_do_expir_states([watchdog.DOExpirationState(line, self._constants.Level.LOW)])
        self._close_gate()
        task.stop()
        task.start()  # an expired watchdog may have refused the first start

    def _close_gate(self) -> None:
        """Set the gate low before clearing the watchdog, in case that fails, and again once the line responds."""
        self._ignoring_errors(lambda: self._gate.write_one_sample_one_line(False))
        self._watchdog.clear_expiration()
        with self._timed("gate"):
            self._gate.write_one_sample_one_line(False)
        self.gate_is_open = False

    def _open_outputs(self) -> None:
        settings, self._outputs = self._settings, self._task("outputs")
        outputs, timing = self._outputs, self._outputs.timing
        for channel in filter(None, (settings.x, settings.y, settings.amplitude)):
            outputs.ao_channels.add_ao_voltage_chan(self._channel_name(channel), "", *settings.range_v)
        continuous = self._constants.AcquisitionType.CONTINUOUS
        timing.cfg_samp_clk_timing(1000.0, sample_mode=continuous)  # the fastest rate depends on the channels
        timing.cfg_samp_clk_timing(wanted_rate(settings, timing.samp_clk_max_rate), sample_mode=continuous)
        self.rate: float = timing.samp_clk_rate
        # A regenerating buffer would mix old samples with new ones.
        outputs.out_stream.regen_mode = self._constants.RegenerationMode.DONT_ALLOW_REGENERATION
        outputs.out_stream.output_buf_size = 2 * round(_BUFFER_S * self.rate / 2)
        self._writer = import_extra("nidaqmx.stream_writers", "nidaq").AnalogMultiChannelWriter(outputs.out_stream)
        self._writer.verify_array_shape = False  # the check calls the driver on every write

    def start(self, first: Array) -> None:
        """Start or restart with these samples. Slow calls are made before the sample clock starts."""
        with self._errors():
            self._close_gate()
            self._watchdog.stop()
            self._load_outputs(first)
            self._fed_s = time.perf_counter()
            self._watchdog.start()
            self._start_outputs()

    def _load_outputs(self, first: Array) -> None:
        self._ignoring_errors(self._outputs.stop)  # it reports an underflow once more
        self._outputs.control(self._constants.TaskMode.TASK_UNRESERVE)  # discards queued samples
        self._outputs.control(self._constants.TaskMode.TASK_COMMIT)  # slow, so not while the watchdog runs
        self.written = self.generated = 0
        self.write(first)

    def _start_outputs(self) -> None:
        self._started_s = time.perf_counter()
        self._outputs.start()
        self.read_position()

    def read_position(self) -> None:
        """Read the generated sample count. The call's start and end bound the sample clock's start in host time."""
        before_s = time.perf_counter()
        with self._errors(), self._timed("position"):
            self.generated = int(self._outputs.out_stream.total_samp_per_chan_generated)
        run_s = self.generated / self.rate
        self._started_s = min(max(self._started_s, before_s - run_s), time.perf_counter() - run_s)

    @property
    def queued_s(self) -> float:
        """How long the written samples will last. Makes no driver call."""
        return max(0.0, self._started_s + self.written / self.rate - time.perf_counter())

    def write(self, samples: Array) -> None:
        with self._errors(), self._timed("write"):
            self.written += self._writer.write_many_sample(samples, timeout=DEAD_MAN_S)

    def set_gate(self, is_open: bool) -> None:
        if is_open != self.gate_is_open:
            with self._errors(), self._timed("gate"):
                self._gate.write_one_sample_one_line(is_open)
            self.gate_is_open = is_open

    def feed_watchdog(self) -> None:
        with self._errors():
            # After the watchdog expires, the card silently ignores gate writes.
            if time.perf_counter() - self._fed_s > 0.8 * DEAD_MAN_S and self._watchdog.expired:
                raise self._expiry()
            self._fed_s = time.perf_counter()
            with self._timed("watchdog"):
                self._watchdog.reset_timer()

    @property
    def interlock_is_closed(self) -> bool:
        with self._errors(), self._timed("interlock"):
            return self._interlock is None or bool(self._interlock.read_one_sample_one_line())

    @property
    def refill_s(self) -> float:
        """How long the queued samples must last to cover the driver calls. Thread-safe.

        Between two writes there is at most one other call, and the closing of the gate.
        """
        median_s = {call: statistics.median(times.copy() or [0.0]) for call, times in self._calls_s.items()}
        return 2 * median_s.pop("write") + median_s.pop("gate") + max(median_s.values())

    def close(self, dark: Array | None) -> None:
        """Outputs hold their last value, so the amplitude is driven to 0 V before they are released.

        If the gate cannot be shut, this waits for the watchdog to shut it, and leaves it expired.
        """
        with self._opened:
            self._may_release_watchdog = False
            with contextlib.suppress(InputError), self._errors():
                self._close_gate()
                self._may_release_watchdog = True
            if dark is not None:
                with contextlib.suppress(InputError), self._errors():
                    self._load_outputs(dark)
                    self._start_outputs()
                    while not self.generated and time.perf_counter() < self._started_s + DEAD_MAN_S:
                        self.read_position()
            if not self._may_release_watchdog:
                time.sleep(2 * DEAD_MAN_S)

    def _expiry(self) -> FellBehindError:
        return FellBehindError(f"{self._settings.device}: the watchdog expired. The host stalled or the card is slow.")

    def _ignoring_errors(self, call: Any) -> None:
        with contextlib.suppress(self._daq.errors.Error):
            call()

    @contextlib.contextmanager
    def _timed(self, call: str) -> Iterator[None]:
        began_s = time.perf_counter()
        try:
            yield
        finally:
            self._calls_s[call].append(time.perf_counter() - began_s)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._daq.errors.Error as error:
            code, device = getattr(error, "error_code", None), self._settings.device
            if code in _EXPIRED:
                raise self._expiry() from None
            if code in _UNDERFLOWS:
                raise FellBehindError(
                    f"{device} ran out of samples (underflow {code}), because the host stalled or the card is slow. "
                    "Raise deflector.lead_ms; `rtcontrol doctor` proposes a value."
                ) from None
            advice = " Close the program that uses it, or restart the gRPC server." if code == _RESERVED else ""
            raise InputError(f"NI-DAQmx, {device}: {' '.join(str(error).split())}{advice}") from None

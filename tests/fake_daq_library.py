"""The fake card in place of NI's C library, so that nidaqmx takes the path that it takes for a local card."""

import ctypes
from types import SimpleNamespace

import numpy as np
from fake_daq import DaqError
from nidaqmx._lib import DaqFunctionImporter, lib_importer

# The C functions' arguments, named as the gRPC interface names them. `>` marks an answer, and `_` what is not used.
SIGNATURES = {
    "CreateTask": "session_name >task",
    "CreateWatchdogTimerTaskEx": "_ session_name >task timeout",
    "CreateAOVoltageChan": "task physical_channel _ min_val max_val _ _",
    "CreateDOChan": "task lines _ _",
    "CreateDIChan": "task lines _ _",
    "CfgSampClkTiming": "task _ rate _ _ _",
    "CfgWatchdogDOExpirStates": "task channel_names expir_state_array _",
    "ControlWatchdogTask": "task action_raw",
    "TaskControl": "task action_raw",
    "StartTask": "task",
    "StopTask": "task",
    "ClearTask": "task",
    "WriteAnalogF64": "task num_samps_per_chan _ _ _ write_array >samps_per_chan_written _",
    "WriteDigitalLines": "task _ _ _ _ write_array >samps_per_chan_written _",
    "ReadDigitalLines": "task _ _ _ >read_array _ >samps_per_chan_read >num_bytes_per_samp _",
    "GetSystemInfoAttributeString": "attribute_raw >value _",
    "GetSystemInfoAttributeUInt32": "attribute_raw >value",
    "GetDeviceAttributeString": "_ attribute_raw >value _",
    "GetTaskAttributeString": "task attribute_raw >value _",
    "GetTimingAttributeDouble": "task attribute_raw >value",
    "GetWriteAttributeUInt64": "task attribute_raw >value",
    "GetWatchdogAttributeBool": "task _ attribute_raw >value",
    "SetWriteAttributeInt32": "task attribute_raw value_raw",
    "SetBufferAttributeUInt32": "task attribute_raw value",
}
DUPLICATE_TASK = -200089


def install(daq, monkeypatch):
    library = DaqFunctionImporter(Library(daq))
    for name, value in {"_windll": library, "_cdll": library, "_encoding": "utf-8"}.items():
        monkeypatch.setattr(lib_importer, name, value)


class Library:
    def __init__(self, daq):
        self._daq, self._task_names, self._error = daq, [None], 0

    def __getattr__(self, symbol):
        name = symbol.removeprefix("DAQmx")
        if name != "GetExtendedErrorInfo" and not any(each.startswith(name) for each in SIGNATURES):
            raise AttributeError(symbol)

        def function(*arguments):
            for kind, argument in zip(function.argtypes, arguments, strict=False):
                kind.from_param(argument)  # as ctypes does, which refuses an array of another type or order
            if name == "GetExtendedErrorInfo":
                arguments[0].value = f"Error {self._error}".encode()
                return 0
            try:
                return self._call(name, arguments)
            except DaqError as error:
                self._error = error.args[0]
                return self._error

        function.argtypes = None
        setattr(self, symbol, function)
        return function

    def _call(self, prefix, arguments):
        """One C function serves an attribute of any type, which the count of its arguments tells apart."""
        (name,) = (n for n, each in SIGNATURES.items() if n.startswith(prefix) and len(each.split()) == len(arguments))
        named = dict(zip(SIGNATURES[name].split(), arguments, strict=True))
        request = SimpleNamespace(
            **{key: each.value if isinstance(each, ctypes._SimpleCData) else each for key, each in named.items()}
        )
        if "task" in named:
            request.task = SimpleNamespace(name=self._task_names[request.task])
        if named.get("session_name") in self._daq.tasks:
            raise DaqError(DUPLICATE_TASK)
        for key, value in self._daq.call(name, request).items():
            place = named.get(f">{key}")
            if key == "task":
                place._obj.value = len(self._task_names)
                self._task_names.append(value["name"])
            elif isinstance(value, str):
                if len(place) <= len(value):
                    return len(value) + 1  # the size that the buffer needs
                place.value = value.encode()
            elif isinstance(place, np.ndarray):
                place[:] = list(value)
            elif place is not None:
                place._obj.value = value
        return 0

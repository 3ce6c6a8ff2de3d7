"""Micro-Manager's real core and demo camera, with the habits that other adapters' sources show."""

import time
from types import SimpleNamespace

from pymmcore_plus import CMMCorePlus


class Adapter(CMMCorePlus):
    """`own` are properties beside or over the demo camera's."""

    own, read_only = {}, ()

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.own = dict(self.own)

    def hasProperty(self, label, name):
        return name in self.own or super().hasProperty(label, name)

    def getDevicePropertyNames(self, label):
        return (*super().getDevicePropertyNames(label), *self.own)

    def getProperty(self, label, name):
        return self.own[name] if name in self.own else super().getProperty(label, name)

    def setProperty(self, label, name, value):
        if name not in self.own:
            super().setProperty(label, name, value)
        elif name not in self.read_only:  # the core ignores the others
            self.own[name] = str(value)

    def isPropertyReadOnly(self, label, name):
        return name in self.read_only if name in self.own else super().isPropertyReadOnly(label, name)

    def isPropertyPreInit(self, label, name):
        return name not in self.own and super().isPropertyPreInit(label, name)

    def hasPropertyLimits(self, label, name):
        return name not in self.own and super().hasPropertyLimits(label, name)

    def getPropertyType(self, label, name):
        return SimpleNamespace(name="String") if name in self.own else super().getPropertyType(label, name)

    def getAllowedPropertyValues(self, label, name):
        if name in self.own:
            return ("Off", "Continuous") if name.endswith("Auto") else ()
        return super().getAllowedPropertyValues(label, name)


class Andor(Adapter):
    """While `is_silent`, no trigger comes, and an acquisition ends after `TimeOut`."""

    own = {"TimeOut": "10000", "CoolerMode": "Fan off at shutdown", "CCDTemperature": "18"}
    own |= {"CCDTemperatureSetPoint": "-70"}
    is_silent, series, previews = False, 0, 0

    def getDeviceLibrary(self, label):
        return "Andor"

    def startContinuousSequenceAcquisition(self, interval_ms):
        self.previews += 1
        super().startContinuousSequenceAcquisition(interval_ms)

    def startSequenceAcquisition(self, count, interval_ms, stops_on_overflow):
        self.previews += count >= 2**31 - 1  # LONG_MAX on Windows
        self.series, self._ends_s = self.series + 1, time.perf_counter() + int(self.own["TimeOut"]) / 1000
        if not self.is_silent:
            self._ends_s = 0
            super().startSequenceAcquisition(count, interval_ms, stops_on_overflow)

    def isSequenceRunning(self):
        return time.perf_counter() < getattr(self, "_ends_s", 0) or super().isSequenceRunning()

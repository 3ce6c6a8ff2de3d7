"""The deflector of a rig without a laser."""

from rtcontrol.interfaces.messages import ScanTable
from rtcontrol.interfaces.protocols import Addresses, Strict


class NoDeflector:
    Settings = Strict

    def __init__(self, settings: Strict, addresses: Addresses) -> None:
        pass

    def write(self, table: ScanTable) -> None:
        pass

    def close(self) -> None:
        pass

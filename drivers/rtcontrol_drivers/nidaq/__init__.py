"""An acousto-optic deflector, or a laser's power input alone, on an NI-DAQmx card."""

"""The host's devices and the PCIe tree."""

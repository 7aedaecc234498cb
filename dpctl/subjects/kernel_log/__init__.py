"""The kernel log, and the faults in it."""

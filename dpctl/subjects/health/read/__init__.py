"""The readers of ports, counters and firmware."""

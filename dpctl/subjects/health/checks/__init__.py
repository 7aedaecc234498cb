"""The checks of ports, counters and firmware."""

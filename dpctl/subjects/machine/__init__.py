"""The machine: its NUMA nodes, CPUs and versions."""

"""The machine: its NUMA nodes and CPUs, and how devices and pods lie on them."""

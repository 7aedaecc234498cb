"""What devices tell of themselves in sysfs: their RDMA ports, their error counters and their firmware."""

"""The readers, which alone touch the node."""

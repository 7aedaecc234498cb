"""The checks of what the kernel has logged."""

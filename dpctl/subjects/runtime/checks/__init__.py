"""The checks of what the runtime does with containers that have or serve devices."""

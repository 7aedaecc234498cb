"""Running containers and other processes, and the devices that they can open."""

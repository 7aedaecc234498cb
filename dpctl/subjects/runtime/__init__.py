"""The container runtime: its settings in force, and how each container has fared."""

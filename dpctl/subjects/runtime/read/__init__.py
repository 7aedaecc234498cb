"""The readers of the runtime's socket and files."""

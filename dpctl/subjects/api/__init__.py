"""The API server's objects that bear on a node."""

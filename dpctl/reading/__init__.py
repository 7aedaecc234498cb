"""How a node is read: the declaration of a source, the runner, and the host's files."""

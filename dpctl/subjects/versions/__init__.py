"""The versions of a node's software, for comparing nodes."""

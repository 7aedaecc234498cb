"""Finds a node's sources, reads them, joins them into a NodeState and follows its changes."""

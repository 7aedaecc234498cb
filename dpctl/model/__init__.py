"""Frozen values, and the difference between two states of a node."""

"""The readers, which alone run kubectl."""

"""What is wrong with a node: a survey in, findings out, as pure functions."""

"""What the codes of the other commands mean. Those of `doctor` stand beside their checks."""

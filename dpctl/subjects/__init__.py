"""One place for each subject: its sources and its checks."""

"""The kubelet: its answers, its state files and its configuration."""

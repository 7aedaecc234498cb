"""The kubelet's state files: reading them and checking their checksums."""

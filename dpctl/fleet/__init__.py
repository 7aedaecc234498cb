"""Many nodes: the DaemonSet that puts dpctl on each, and their snapshots through kubectl."""

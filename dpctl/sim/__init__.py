"""A stand-in kubelet and plugins, on real sockets."""

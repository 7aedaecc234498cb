"""Device plugins: their sockets and their lists."""

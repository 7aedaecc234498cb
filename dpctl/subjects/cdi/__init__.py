"""What a grant names on the host: device files, mounts and CDI devices."""

"""What dpctl knows of each vendor, in one record each."""

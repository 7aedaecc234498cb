"""Which GPU each MIG instance is on. Since driver 470 its UUID does not tell."""

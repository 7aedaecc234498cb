"""The checks, each under its entry in the catalogue."""

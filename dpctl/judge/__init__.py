"""Runs the subjects' checks, and holds the catalogue of codes."""

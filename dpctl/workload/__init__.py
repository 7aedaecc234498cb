"""Reads pods from manifests, as people save and paste them."""

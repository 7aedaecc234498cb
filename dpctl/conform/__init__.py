"""Tests a device plugin against a stand-in kubelet."""

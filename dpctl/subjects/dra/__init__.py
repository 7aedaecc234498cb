"""Dynamic resource allocation: drivers and claims."""

"""The checks of CDI specs, and of what pods were given."""

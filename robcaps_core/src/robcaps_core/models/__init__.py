"""Building, storing and loading models."""

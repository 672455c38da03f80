"""Models under analysis."""

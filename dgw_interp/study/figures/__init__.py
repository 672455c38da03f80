"""From finished runs to figures."""

"""The audit page: its pictures, and its HTML."""

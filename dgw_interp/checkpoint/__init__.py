"""Our checkpoint format, and import of the DGW authors' files."""

"""Arrays go in; numbers come out."""

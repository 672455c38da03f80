"""Numbers go in; matplotlib axes come out. Nothing here computes or imports torch."""

"""The numbers that tables can hold."""

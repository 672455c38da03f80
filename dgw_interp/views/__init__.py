"""Corners, file headers and other views of a split that should not give its classes away."""

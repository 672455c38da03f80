"""The words of a search: for colours, and for the images that propose cues."""

"""Reading, downloading and caching pixels."""

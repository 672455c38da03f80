"""The one training loop, which never asks which method it runs."""

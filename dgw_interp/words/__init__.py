"""Describing images in words, by a SigLIP model's guesses. `contrasts.toml` lists the phrases."""

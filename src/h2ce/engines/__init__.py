"""Engines map packed rows of tokens to logits, and know nothing else."""

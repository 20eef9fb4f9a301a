"""Ranking quality, measured on labelled requests."""

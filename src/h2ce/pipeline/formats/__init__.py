"""Formats: how a request becomes the text and the numbers that a model reads."""

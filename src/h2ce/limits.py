"""What one request may ask for."""

MAX_CANDIDATES = 1024
MAX_TOP_K = 40
DEFAULT_TOP_K = 10
MAX_TEXT_BYTES = 128 * 1024
"""For the query, and for each candidate's JSON."""
MAX_REQUEST_BYTES = 16 * 1024 * 1024
"""For all the candidates' JSON together."""
FEATURE_BOUND = 8.0
"""Transformed numbers are clipped to this size, so no input can overflow a 16-bit engine."""

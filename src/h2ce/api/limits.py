"""What one request may ask for, and how many a server holds."""

MAX_CANDIDATES = 1024
MAX_TOP_K = 40
DEFAULT_TOP_K = 10
MAX_BOOST = 30
"""In logits, either way."""
MAX_TEXT_BYTES = 128 * 1024
"""For the query, and for each candidate's JSON."""
MAX_REQUEST_BYTES = 16 * 1024 * 1024
"""For all the candidates' JSON together."""
MAX_BODY_BYTES = 4 * 1024 * 1024
"""The HTTP rerank API's default: 1,000 candidates of 256 tokens take about a third of it."""
MAX_RANK_FIELDS = 256
MAX_CATALOGUE_PLACES = 20_000
"""For `rerank --places`, which scores them all. A search engine should narrow more than that."""
MAX_EXPLAINED_REQUESTS = 100
"""On one page."""
DEFAULT_TIMEOUT_SECONDS = 300.0
"""Long enough for the largest request on a small CPU. A search service should set its own."""
MAX_TIMEOUT_SECONDS = 1e9
"""More would overflow gRPC's deadline."""
MAX_QUEUED_REQUESTS = 64
MAX_QUEUED_SECONDS = 30
"""A server's defaults: how many requests it holds, and how long a wait it admits one to."""
LATENCY_BUCKETS = [round(step * 10.0**power, 4) for power in range(-3, 3) for step in (1, 2.5, 5)]
"""The bounds of every histogram of seconds, from a GPU's times to a small CPU's."""
FEATURE_BOUND = 8.0
"""Transformed numbers are clipped to this size, so no input can overflow a 16-bit engine."""

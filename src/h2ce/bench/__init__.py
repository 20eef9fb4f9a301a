"""The latency harness: load against a running server, and what came of it."""

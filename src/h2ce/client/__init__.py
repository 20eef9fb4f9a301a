"""gRPC clients of a server, and their retries."""

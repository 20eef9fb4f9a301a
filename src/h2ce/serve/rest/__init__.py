"""The HTTP rerank API: a thin layer on the asyncio client."""

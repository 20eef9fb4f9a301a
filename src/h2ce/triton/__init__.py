"""The Triton ensemble: its configs, its Python steps and the embedded server."""

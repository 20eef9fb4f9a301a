"""Finding, reading and writing models: plain cross-encoders, and checkpoints of our own."""

"""A file for each runtime. An engine maps flat sequences to logits, and knows nothing else."""

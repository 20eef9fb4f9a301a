"""Files that outlive a run: each states its version, and appears whole or not at all."""

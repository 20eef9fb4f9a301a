"""The network in torch, a file for each family, and the checkpoints that hold it."""

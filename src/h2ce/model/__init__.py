"""The network in torch, and the checkpoints that hold its weights."""

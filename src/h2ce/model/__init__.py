"""The network in torch. It imports nothing that a bare GPU machine would lack."""

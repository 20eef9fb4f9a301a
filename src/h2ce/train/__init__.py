"""Training of both stages from labelled requests."""

"""`h2ce distill`: train a screen for a model, and fit its cascade."""

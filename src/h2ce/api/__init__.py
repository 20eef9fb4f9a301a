"""What a caller sees: results, errors, limits and tensors."""

"""What a caller sees: requests, results, errors and limits."""

"""One self-contained page that shows why each place ranked where it did."""

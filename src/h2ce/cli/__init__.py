"""The `h2ce` command. Each command imports what it needs when it runs."""

"""Our fields as other systems name and write them. Files and requests are both read through it."""

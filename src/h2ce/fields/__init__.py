"""From a record, however its keys and values are written, to a place with our fields."""

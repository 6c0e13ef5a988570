"""Per-user values, group gaps and significance, on plain arrays."""

"""Rerankers and what they need, on plain arrays."""

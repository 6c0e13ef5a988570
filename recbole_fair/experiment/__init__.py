"""Runs a comparison and stores its results."""

"""What other lists would earn in clicks, estimated from a log. All of it works on plain arrays."""

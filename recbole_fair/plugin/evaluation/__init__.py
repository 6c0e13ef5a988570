"""From a model to its candidates, and from lists to their metrics."""

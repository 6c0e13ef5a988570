"""The only part that imports RecBole: loading, trainer hooks, evaluation and metric classes."""

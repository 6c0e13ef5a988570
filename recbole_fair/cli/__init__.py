"""The `recbole-fair` command."""

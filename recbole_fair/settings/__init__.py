"""Settings as users write them: YAML files, command-line values and the `fair` block."""

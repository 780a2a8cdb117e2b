"""The `adc` command. Nothing here imports torch before a command runs."""

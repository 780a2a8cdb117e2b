"""Tasks: sources, a model, a per-item loss and a per-source score."""

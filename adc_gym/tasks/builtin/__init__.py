"""One file per named task. Each defines `make(data_dir)`, which returns the task."""

"""Pages of the manual that are written by a program."""

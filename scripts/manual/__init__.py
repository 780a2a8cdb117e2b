"""Programs that write a page of the manual, or that a page uses."""

"""Running agents, comparing them, and keeping the results."""

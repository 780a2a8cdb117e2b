"""Running agents, comparing them, and keeping the results."""

POOL_SETTINGS = (
    "budget",
    "protocol",
    "update",
    "updates",
    "learning_rate",
    "batch_size",
    "augment",
    "thaw_at",
    "device",
    "precision",
)

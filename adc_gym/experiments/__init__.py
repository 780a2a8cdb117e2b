"""Running agents, comparing them, and keeping the results."""

USUAL_ROUNDS = 3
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
    "capture",
)

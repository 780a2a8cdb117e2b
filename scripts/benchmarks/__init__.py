"""Our methods beside their rivals."""

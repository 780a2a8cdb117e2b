"""Reading data and turning it into arrays. Knows nothing of models or budgets."""

"""Collections, update rules, learners and loss estimators."""

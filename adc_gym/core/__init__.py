"""What the environment, pools and campaigns share: the ledger, the observation, the collection and the log."""

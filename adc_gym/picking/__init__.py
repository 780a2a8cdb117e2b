"""What pickers are given, and how they are called. The pickers themselves are in `adc_gym.pickers`."""

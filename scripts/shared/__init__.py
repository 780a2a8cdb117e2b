"""What several scripts need. `library` and `internals` hold every use of adc_gym beyond its public names."""

"""Object detection. Labels are as in `BoxRows`; outputs have the same form, with a score in place of the flag."""

"""Predicts the next date and its time of day, for a source that delivers daily or less often."""

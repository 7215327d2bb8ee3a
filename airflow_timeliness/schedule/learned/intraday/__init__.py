"""Predicts the next delivery of a source that has several a day, from what followed at this time on past days."""

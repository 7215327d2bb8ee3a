"""Gives ``lineage`` its graph and its facts, and stores what it finds. None of this holds a source's lock."""

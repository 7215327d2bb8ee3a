"""Counts over-long gaps between adjacent rows of a table.

``spec`` turns what users write into a ``Check``, and ``run`` turns a check and a hook into a ``Result``.
"""

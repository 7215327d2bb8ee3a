"""Counts over-long gaps between adjacent rows of a table.

``spec`` turns YAML rules into a ``Check``, and ``run`` turns a check and a hook into a ``Result``: inside the database
(``in_database``) where one of the ``dialects`` reads the times exactly, and otherwise by ``streaming``.
"""

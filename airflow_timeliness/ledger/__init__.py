"""Our part of the metadata database, and one transaction per verb.

Start with ``db.transactions`` (what a verb is), ``sources.lock`` (what every change goes through) and ``sweep``.
"""

"""Why a source is late, and whether it will be. No Airflow, no database, no clock.

The ``graph`` says what needs what, and ``facts`` how each part of it stands. ``walk`` goes upstream through both,
with ``estimates`` for the time that each step takes. ``diagnosis`` picks one ``cause``, and ``grouping`` an incident.
"""

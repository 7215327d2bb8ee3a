"""The tables in the metadata database, and one transaction per verb."""

"""How text and numbers are read as times."""

"""The count itself: inside the database where it reads the times exactly, and otherwise by streaming."""

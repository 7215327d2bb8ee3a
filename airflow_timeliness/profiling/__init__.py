"""Looks at a table or at files, and says what is there. Whether that is a delivery is for the ledger to decide."""

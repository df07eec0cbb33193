"""The markers and notes that tie each store to one log."""

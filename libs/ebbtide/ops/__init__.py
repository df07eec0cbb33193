"""Setting up, checking and supervising a log."""

"""Setting up, checking and restoring a log."""

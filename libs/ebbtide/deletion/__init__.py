"""The only code that can destroy stored data."""

"""Taking histories out: as JSON lines, as CSV, and as evidence."""

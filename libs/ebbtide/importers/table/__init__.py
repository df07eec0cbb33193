"""Moving a live PostgreSQL table into Ebbtide, and proving that a source is there."""

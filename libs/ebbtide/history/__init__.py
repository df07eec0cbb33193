"""Reading one execution across the tail, the parts and the archive."""

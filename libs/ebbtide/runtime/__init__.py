"""The life of a service's process: its start, its passes and its stop."""

"""Retention and archival for the event logs of workflow engines."""

__version__ = "0.1.0"

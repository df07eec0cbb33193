"""The ebbtide command."""

"""The archive's keys, manifests and segments."""

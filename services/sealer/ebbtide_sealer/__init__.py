"""The sealer service."""

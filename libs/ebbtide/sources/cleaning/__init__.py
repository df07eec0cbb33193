"""What the kinds of source that have a clean-up share."""

"""The lifecycle facts, generated from proto/, and their conversions to and from domain values."""

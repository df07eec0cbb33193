"""The packed layout: many executions in two Parquet files. docs/formats.md specifies it."""

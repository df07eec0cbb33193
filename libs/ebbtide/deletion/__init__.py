"""The only code that can destroy stored data. docs/design.md has a table of each kind and its evidence.

Each kind gathers evidence from the stores and streams, has `domain` judge it, and destroys at once what
passed. The views only nominate.
"""

"""The part format, and reading parts from wherever they lie."""

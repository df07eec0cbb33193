"""The places that may hold a removed execution. A new one is a class here, and a line in the remover."""

"""Instants, and their text. The client holds the code, since it needs the same."""

from ebbtide_client.rules.times import *

"""The names of a log's streams and subjects. The client holds the code, since it needs the same."""

from ebbtide_client.bus.names import *

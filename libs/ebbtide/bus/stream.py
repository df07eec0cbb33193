"""What Ebbtide needs of a stream. The client holds the code, since it needs the same."""

from ebbtide_client.bus.stream import *

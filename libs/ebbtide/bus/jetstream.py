"""A stream on JetStream. The client holds the code, since it needs the same."""

from ebbtide_client.bus.jetstream import *

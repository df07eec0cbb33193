"""Facts that were redacted. The client holds the code, since it needs the same."""

from ebbtide_client.bus.redactions import *

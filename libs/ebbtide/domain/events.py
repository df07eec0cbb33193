"""An event, and whether some bytes are one. The client holds the code, since it needs the same."""

from ebbtide_client.rules.events import *

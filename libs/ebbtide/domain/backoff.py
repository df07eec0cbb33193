"""How long to wait before trying again. The client holds the code, since it needs the same."""

from ebbtide_client.rules.backoff import *

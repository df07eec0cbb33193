"""The variables that a client reads too. The client holds their names and defaults."""

from ebbtide_client.rules.variables import *

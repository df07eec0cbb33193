"""What lenient writers put into JSON. The client holds the code, since it needs the same."""

from ebbtide_client.rules.json_faults import *

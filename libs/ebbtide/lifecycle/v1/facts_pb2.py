"""The messages of facts.proto, which `make proto` generates into the client."""

from ebbtide_client.facts import *

"""Pure rules on which a client and the services must agree."""

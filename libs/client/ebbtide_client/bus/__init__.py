"""All that needs NATS, and so the extra `subscribe`. The services use the same connection and streams."""

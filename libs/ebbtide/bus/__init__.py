"""Streams, facts and commands on NATS JetStream."""

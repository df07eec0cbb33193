"""Makes the servers' fixtures available to every test."""

pytest_plugins = [
    "tests.servers.nats",
    "tests.servers.system",
    "tests.servers.postgres",
    "tests.servers.s3",
    "tests.servers.proxy",
    "tests.servers.gcs",
    "tests.servers.azure",
    "tests.servers.rig",
]

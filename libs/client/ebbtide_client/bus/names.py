"""The names of a log's streams and subjects."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Names:
    """The names of one log's streams and subjects."""

    log: str

    @property
    def lifecycle_stream(self) -> str:
        return f"{self.log}-lifecycle"

    @property
    def workers_stream(self) -> str:
        return f"{self.log}-workers"

    @property
    def subscribers_stream(self) -> str:
        return f"{self.log}-subscribers"

    def subscriber(self, name: str) -> str:
        return f"{self.log}.subscribers.{name}"

    @property
    def sources_stream(self) -> str:
        return f"{self.log}-sources"

    def source(self, name: str) -> str:
        return f"{self.log}.sources.{name}"

    def tail_stream(self, shard: int) -> str:
        return f"{self.log}-events-{shard}"

    def events(self, shard: int) -> str:
        return f"{self.log}.events.{shard}"

    def held_events(self, shard: int) -> str:
        """What a tail listens on while a restore keeps producers off it."""
        return f"{self.log}.restoring.{shard}"

    def fact(self, name: str, shard: int | str) -> str:
        return f"{self.log}.lifecycle.{name}.{shard}"

    def commits(self, topic: str, shard: int | str) -> str:
        return f"{self.log}.commits.{topic}.{shard}"

    def command(self, name: str) -> str:
        return f"{self.log}.commands.{name}"

    def worker(self, service: str, instance: str) -> str:
        return f"{self.log}.workers.{service}.{instance}"

    def leases(self, service: str, group: str) -> str:
        return f"{self.log}.leases.{service}.{group}"

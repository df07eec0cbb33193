"""Which log this is. NATS, the views and every store each hold the answer, and must agree."""

from dataclasses import dataclass

from ebbtide_client.rules.messages import FORMAT_VERSION as FORMAT_VERSION

PACKED_FORMAT = 2
"""In the marker of an archive that may hold packs, so that a release which knows of none refuses it."""


@dataclass(frozen=True, slots=True)
class Identity:
    """Which log this is, and which incarnation of it."""

    log_id: str
    shard_count: int
    incarnation: str = ""
    """Names one lifecycle stream. A restore begins another, in which sequences mean something else."""
    generation: int = 0
    """Orders the incarnations: a restore takes a higher one than any store has noted."""
    read_only: bool = False
    """A restore drill, which reads another installation's stores and changes nothing in them."""

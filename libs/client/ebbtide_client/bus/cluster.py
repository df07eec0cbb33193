"""Reading what a server says of a stream's cluster: who holds it, and whether to believe the answer."""

from collections.abc import Mapping
from typing import Any

Info = Mapping[str, Any]

NO_STREAM = 10059
_NO_LEADER, _OFFLINE = 10008, 10118
# Followers answer a heartbeat every second, and elect another leader after four at the soonest.
_LEASE_NANOSECONDS = 3 * 10**9
_SILENCE_NANOSECONDS = 10 * 10**9


def is_final(answer: Info) -> bool:
    """Whether no other server, and no later moment of an election, could give a better answer."""
    if "error" in answer:
        return answer["error"].get("err_code") not in (NO_STREAM, _NO_LEADER, _OFFLINE)
    return is_from_leader(answer)


def is_from_leader(info: Info) -> bool:
    """A restarted follower answers too, from its own copy, and so does a leader that was cut off."""
    cluster = info.get("cluster", {})
    if "name" not in cluster:
        return True
    # The list leaves out the server that answers.
    if not cluster.get("leader") or any(peer["name"] == cluster["leader"] for peer in _peers(info)):
        return False
    return bool(2 * (1 + _heard_within(info, _LEASE_NANOSECONDS)) > info["config"]["num_replicas"])


def copies_in_touch(info: Info) -> int:
    return 1 + _heard_within(info, _SILENCE_NANOSECONDS)


def holders(info: Info) -> frozenset[str]:
    """The names of the servers that hold the stream, up or down. Empty outside a cluster."""
    if "name" not in info.get("cluster", {}):
        return frozenset()
    return frozenset([info["cluster"]["leader"], *(peer["name"] for peer in _peers(info))])


def _peers(info: Info) -> list[Info]:
    return list(info.get("cluster", {}).get("replicas") or [])


def _heard_within(info: Info, nanoseconds: int) -> int:
    return sum(0 < peer["active"] < nanoseconds and not peer.get("offline") for peer in _peers(info))

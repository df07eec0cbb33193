"""References between executions, and the rule that what a kept one names does not expire."""

from tests.soak.simulation.rules import Broken


class References:
    def __init__(self, world):
        self._world = world
        self._random = random = world.random
        self._chance = random.choice((0, 0, 0.1, 0.3))
        keys = world.size.keys
        self._parents = {key: random.choice(keys) for key in keys if random.random() < self._chance}
        self._seen = set()
        """The events that were stored before any decision that is under way began."""

    def draw(self, key):
        """Return the fields that an event of this execution adds. Cycles are likely."""
        fields = {"parent_id": self._parents[key]} if self._parents.get(key, key) != key else {}
        if self._random.random() < self._chance:
            fields["refs"] = [self._random.choice(self._world.size.keys)]
        return fields

    def settle(self, model):
        if self._chance and self._world.is_quiet("expirer"):
            self._seen = {mark for key in list(model.stored) for mark in model.owed(key)}

    def check_expired(self, model, key):
        """Call it after the whole commit, since the members of a cycle go together."""
        for source in sorted(model.stored.keys() - {key} - model.ruined):
            owed = model.owed(source).keys() & self._seen
            for _, event in model.stored[source]:
                if event["body"]["mark"] in owed and key in (event.get("parent_id"), *event.get("refs", ())):
                    raise Broken("dangling", f"{key} expired, though {source} stays and names it")
        self._world.counts["expiries among references"] += bool(self._chance)

"""Faults that come from outside, between one step and the next."""

from ebbtide.domain.times import DAY, HOUR, SECOND
from tests.soak.simulation import packs
from tests.soak.simulation.places import marks_in


class Mishaps:
    def __init__(self, world, model):
        self._world = world
        self._model = model
        self._random = world.random
        self._rotted_parts = set()

    def kill(self):
        self._on_some_process("crash", lambda process: process.kill())

    def pause(self):
        self._on_some_process("pause", lambda process: process.pause())

    def skew(self):
        skew = self._random.choice((-2 * HOUR, -30 * SECOND, 90 * SECOND, 2 * DAY))
        self._on_some_process("skew", lambda process: setattr(process, "skew", skew))

    def jump(self):
        jump = self._random.choice((-HOUR, 90 * SECOND, 90 * SECOND, 2 * HOUR, 2 * DAY, 31 * DAY))
        self._world.offset += jump
        self._model.set_back -= min(jump, 0)
        self._world.note("clock", "jump", jump // SECOND)

    def outage(self):
        place = self._random.choice(list(self._world.places.values()))
        place.down = not place.down
        self._world.note(place.name, "outage", place.down)

    def reconnect(self):
        for stream in (*self._world.home.tails, self._world.home.lifecycle):
            stream.epoch += 1
        self._world.note("nats", "reconnect")

    def lose_views(self):
        self._world.home.database.empty()
        self._world.note("views", "lost")

    def rot_a_part(self):
        """One of two good copies, at a time when no deletion is between its proof and its act."""
        world, model = self._world, self._model
        places = [world.hot, *world.replicas]
        keys = sorted(model.live_parts - model.released_parts - self._rotted_parts)
        choices = [
            (p, key)
            for key in keys
            if len(places) > 1 and all(p.is_good(key) for p in places)
            for p in places
        ]
        if choices and world.is_quiet("pruner", "replicator"):
            place, key = self._random.choice(choices)
            self._rotted_parts.add(key)
            self._rot(place, key)

    def rot_the_archive(self):
        """While live parts hold the whole execution, nothing may be lost. Later, nothing may be wrong."""
        world, model = self._world, self._model
        owners = {key: world.archive.owners_of(key) for key in sorted(world.archive.objects)}
        keys = [key for key, owner in owners.items() if owner and world.archive.is_good(key)]
        covered = set(filter(self._can_be_healed, set().union(*owners.values())))
        if harmless := [
            key for key in keys if owners[key] <= covered and world.is_quiet("pruner", "expirer")
        ]:
            self._rot(world.archive, self._random.choice(harmless))
        elif keys and self._random.random() < 0.15:
            key = self._random.choice(keys)
            model.ruined.update(owners[key])
            model.rotted.update(owners[key])
            self._rot(world.archive, key)

    def rot_a_spare_pack(self):
        """One whose events lie elsewhere too, as after a merge or half a repack. None may be lost."""
        world, archive = self._world, self._world.archive
        sound = archive.sound_packs()
        spare = [key for key in sound if marks_in(key, archive.objects[key]) <= archive.marks(without=[key])]
        if spare and world.is_quiet("expirer"):
            # The newest is what a deletion is about to rely on.
            key = self._random.choice(
                (max(spare, key=archive.backend.written_at.get), self._random.choice(spare))
            )
            # Only an equal row stands in for a row. Otherwise a read may fail, once the parts have gone.
            alone = sound.pop(key).difference(*sound.values())
            pruning = not world.is_quiet("pruner")
            self._model.ruined.update(row[0] for row in alone if pruning or not self._can_be_healed(row[0]))
            world.counts["spare packs rotted"] += 1
            self._rot(archive, self._random.choices(packs.files_of(key), (3, 1))[0])

    def _can_be_healed(self, execution_id):
        return self._model.removed[execution_id] == [0] and self._model.is_all_hot(execution_id)

    def _rot(self, place, key):
        vanish = self._random.random() < 0.4
        place.rot(key, vanish)
        self._world.note(place.name, "rot", key, "vanishes" if vanish else "is garbled")

    def _on_some_process(self, what, act):
        alive = [process for process in self._world.processes() if process.alive]
        if chosen := [process for process in alive if process.busy] or alive:
            process = self._random.choice(chosen)
            self._world.note(process.name, what)
            act(process)

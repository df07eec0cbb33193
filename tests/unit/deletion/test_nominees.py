from ebbtide.deletion.nominees import Nominee, nominate_unrecorded
from ebbtide.domain.parts import PartInfo
from tests.support.scene import Store, survey


def known(name, tail, shard=1, state="live"):
    sizes = {"size_bytes": 1, "record_count": 1, "raw_bytes": 1, "min_sequence": 1, "max_sequence": 1}
    return PartInfo(name=name, shard=shard, tail_ranges=[tail], state=state, **sizes)


async def test_the_stand_ins_are_the_live_parts_of_the_same_tail_messages():
    store = Store("hot")
    file = store.put_part("stray", tail=(3, 5), shard=1, a=[1])
    same = [known("early", (1, 3)), known("late", (5, 9))]
    others = [known("apart", (6, 9)), known("shard", (3, 5), shard=0), known("gone", (3, 5), state="pruned")]
    nominee = await nominate_unrecorded(store, file.ref, survey(same + others))
    assert nominee == Nominee("stray", 1, None, tuple(part.ref for part in same), (store,))


async def test_a_file_that_is_missing_short_or_damaged_is_not_nominated():
    store = Store("hot")
    file = store.put_part("stray", a=[1])
    for data in (file.data[:-1], bytes(len(file.data)), None):
        store.objects[file.ref.key] = data
        assert await nominate_unrecorded(store, file.ref, survey()) is None

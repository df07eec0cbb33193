import re

from ebbtide.archive import keys

IDS = ["a", "a/b", "a%2Fb", "..", "a=b", "*", " ", "~", "🌊", "x" * 200, "x" * 201, "x" * 500, "🌊" * 128]


def test_ids_neither_collide_nor_leave_their_prefix():
    encoded = [keys.encode_id(each) for each in [*IDS, keys.encode_id("x" * 500)]]
    assert len(set(encoded)) == len(IDS) + 1
    assert all(re.fullmatch(r"[A-Za-z0-9._%~-]{1,200}", each) for each in encoded)


def test_a_key_gives_its_id_back_unless_it_was_cut():
    assert [keys.decode_id(keys.encode_id(each)) for each in IDS] == [*IDS[:-3], None, None, None]

import re

from ebbtide.deletion.trials import try_delete
from ebbtide.stores.base import StoreDenied
from tests.support.scene import Store, refused


async def test_the_trial_asks_for_a_key_that_no_object_has():
    store, asked = Store("hot"), []
    store.objects |= {"parts/check-": b"1", "parts/a": b"2"}
    store.backend.on_delete.append(asked.extend)
    await try_delete(store, "parts/")
    assert re.fullmatch("parts/check-[0-9a-f]{32}", *asked)
    assert store.data == {"parts/check-": b"1", "parts/a": b"2"}


async def test_a_store_that_denies_it_says_so():
    store = Store("hot")
    store.answer("delete", StoreDenied("no"))
    with refused("store_denied"):
        await try_delete(store, "parts/")

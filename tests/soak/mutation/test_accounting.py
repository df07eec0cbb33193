"""What `make mutants` rests on. The run itself is too long for every commit."""

from tests.soak.mutation.staging import MODULES, ROOT, exposed
from tests.soak.mutation.survivors import Mutation, differences

ONE, OTHER = Mutation("gate.judge", "a < b", "a <= b"), Mutation("gate.judge", "a < b", "a > b")


def test_every_module_of_deletion_is_mutated():
    library = ROOT / "libs/ebbtide"
    files = set((library / "deletion").rglob("*.py")) - {library / "deletion/__init__.py"}
    modules = {".".join(each.relative_to(library).with_suffix("").parts) for each in files}
    assert modules == {each for each in MODULES if each.startswith("deletion.")}


def test_each_survivor_needs_an_entry_and_each_entry_a_survivor():
    assert differences([ONE, OTHER], [OTHER, ONE]) == []
    assert differences([ONE, ONE], [ONE]) == [f"survived: {ONE}"]
    assert differences([ONE], [OTHER]) == [f"survived: {ONE}", f"stale entry: {OTHER}"]


def test_constants_and_properties_are_brought_within_reach_and_mean_the_same():
    source = exposed(
        "MOST = 2 + 3\nclass Box:\n    @property\n    def room(self):\n        return MOST * 2\n"
    )
    assert "return (2 + 3) * 2" in source
    assert "@" not in source
    names = {}
    exec(source, names)
    assert (names["MOST"], names["Box"]().room) == (5, 10)


def test_a_step_that_stands_alone_is_assigned_so_that_a_mutant_can_leave_it_out():
    source = exposed("async def go():\n    check_first()\n    await second()\n    log(3)\n")
    assert source.split("\n    ")[1:] == ["_ = check_first()", "_ = await second()", "log(3)"]


def test_only_a_change_to_a_sentence_is_wording():
    def is_wording(mutated):
        return Mutation("domain.gate.judge", "Refusal('unreadable', 'it is gone')", mutated).is_wording

    assert is_wording("Refusal('unreadable', 'IT IS GONE')")
    assert not is_wording("Refusal('UNREADABLE', 'it is gone')")
    assert not is_wording("Refusal('unreadable', None)")

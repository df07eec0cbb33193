"""`make mutants`: mutate the code that deletes or decides what is deleted, and account for every mutant."""

import argparse
import contextlib
import os
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from tests.soak.mutation.staging import MODULES, ROOT, stage, tests_of
from tests.soak.mutation.survivors import Mutation, differences
from tests.soak.mutation.trying import KILLED, SURVIVED, Trials

EQUIVALENTS = Path(__file__).with_name("equivalents.toml")
PYTEST = "-q --noconftest --assert=plain --capture=no -p pytest_asyncio.plugin -p no:cacheprovider -W ignore"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of {', '.join(MODULES)}; default all")
    modules = parser.parse_args().modules or MODULES
    if unknown := set(modules) - set(MODULES):
        parser.error(f"not a module that is mutated: {', '.join(sorted(unknown))}")
    entries = [
        Mutation(entry["function"], entry["original"], entry["mutated"])
        for entry in tomllib.loads(EQUIVALENTS.read_text())["equivalent"]
        if entry["why"].strip()
    ]
    listed = [each for each in entries if each.module not in set(MODULES) - set(modules)]
    mutants, codes = try_mutants(modules)
    killed = [mutants[name] for name, code in codes.items() if code == KILLED]
    survivors = [mutants[name] for name, code in codes.items() if code == SURVIVED]
    columns = {
        "mutants": list(mutants.values()),
        "killed": killed,
        "equivalent": list((Counter(survivors) & Counter(listed)).elements()),
        "wording": [each for each in survivors if each.is_wording],
    }
    print(f"{'':20}", *(f"{title:>10}" for title in columns))
    for module in (*modules, "total"):
        counts = (sum(module in ("total", each.module) for each in some) for some in columns.values())
        print(f"{module:20}", *(f"{count:10}" for count in counts))
    problems = differences([each for each in survivors if not each.is_wording], listed) + [
        f"not judged (exit code {code}): {mutants[name]}"
        for name, code in codes.items()
        if code not in (SURVIVED, KILLED)
    ]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


def try_mutants(modules):
    """Return, by each mutant's name, what it changes and how its tests ended."""
    with tempfile.TemporaryDirectory(prefix="ebbtide-mutants-") as folder:
        with contextlib.chdir(folder):
            mutants = stage(Path(folder), modules)
        sys.path.insert(0, folder)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        names = {tests_of(m): [name for name, each in mutants.items() if each.module == m] for m in modules}
        trials = Trials(names)
        files = dict.fromkeys(str(path) for paths in names for path in paths)
        if pytest.main([*PYTEST.split(), f"--rootdir={ROOT}", *files], plugins=[trials]):
            sys.exit("the tests do not pass without mutants")
    return mutants, trials.exit_codes


if __name__ == "__main__":
    sys.exit(main())

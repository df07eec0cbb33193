"""`make mutants`: mutate the code that decides what is deleted, and account for every mutant."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from tests.soak.mutation.staging import MODULES, stage
from tests.soak.mutation.survivors import Mutation, differences

EQUIVALENTS = Path(__file__).with_name("equivalents.toml")
# pytest's exit codes. Any other means that the mutant was not judged.
SURVIVED, KILLED = 0, 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of {', '.join(MODULES)}; default all")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.modules) - set(MODULES):
        parser.error(f"not a module that is mutated: {', '.join(sorted(unknown))}")
    modules = options.modules or MODULES
    listed = [
        Mutation(entry["function"], entry["original"], entry["mutated"])
        for entry in tomllib.loads(EQUIVALENTS.read_text())["equivalent"]
        if entry["why"].strip() and entry["function"].partition(".")[0] not in set(MODULES) - set(modules)
    ]
    with tempfile.TemporaryDirectory(prefix="ebbtide-mutants-") as folder, contextlib.chdir(folder):
        stage(Path(folder), modules)
        run_mutmut(options.workers)
        codes = {module: exit_codes(module) for module in modules}
        every = {name: code for each in codes.values() for name, code in each.items()}
        survivors = [describe(name) for name, code in every.items() if code == SURVIVED]
    problems = differences(survivors, listed) + [
        f"not judged (exit code {code}): {name}"
        for name, code in every.items()
        if code not in (SURVIVED, KILLED)
    ]
    equivalent = list((Counter(survivors) & Counter(listed)).elements())
    print(f"{'':12}{'mutants':>8}{'killed':>8}{'equivalent':>12}")
    for module, found in [*codes.items(), ("total", every)]:
        same = sum(module in ("total", each.function.partition(".")[0]) for each in equivalent)
        print(f"{module:12}{len(found):8}{list(found.values()).count(KILLED):8}{same:12}")
    for problem in problems:
        print(problem)
    return 1 if problems else 0


def run_mutmut(workers):
    done = subprocess.run(
        [sys.executable, "-c", "from mutmut.__main__ import cli; cli()", "run", f"--max-children={workers}"],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"mutmut failed:\n{done.stdout[-4000:]}{done.stderr}")


def exit_codes(module):
    return json.loads(Path(f"mutants/src/ebbtide/domain/{module}.py.meta").read_text())["exit_code_by_key"]


def describe(name):
    # mutmut reads its settings from the current folder, so it is not imported before there are any.
    from mutmut.mutation.diff_apply import get_diff_for_mutant
    from mutmut.utils.format_utils import orig_function_and_class_names_from_key

    module = name.split(".")[2]
    function, owner = orig_function_and_class_names_from_key(name)
    lines = get_diff_for_mutant(name, path=f"src/ebbtide/domain/{module}.py").splitlines()[2:]
    original, mutated = (" ".join(line[1:].strip() for line in lines if line[:1] == sign) for sign in "-+")
    return Mutation(".".join(filter(None, (module, owner, function))), original, mutated)


if __name__ == "__main__":
    sys.exit(main())

"""`make test-client`: does `ebbtide-client` fit other applications, and work when it is installed alone?"""

import argparse
import re
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from scripts.environment import ROOT, find_uv, follow_the_machines_settings
from tests.support.system import System, environment

CLIENT = ROOT / "libs/client"
NEIGHBOURS = (
    *("temporalio==1.4.0", "temporalio==1.18.0", "temporalio==1.27.0", "temporalio"),
    *("apache-airflow==2.11.0", "apache-airflow==3.0.6", "apache-airflow"),
    *("boto3==1.41.0", "boto3", "prefect", "dagster", "dbos"),
)


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=900, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def uv(*arguments, **options):
    return run(find_uv(), "--no-config", *arguments, **options)


def pins(listing):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", listing, re.M))


def resolve():
    """Each neighbour is resolved alone first, and the client may then move none of those versions."""
    print("| Beside | Packages that the client and its extra add |\n|---|---|")
    for neighbour in NEIGHBOURS:
        compile_ = ("pip", "compile", "-", "--python-version=3.11", "--no-annotate", "--no-header")
        alone = uv(*compile_, input=neighbour)
        together = uv(*compile_, input=f"{alone}ebbtide-client[subscribe] @ {CLIENT.as_uri()}")
        name, added = neighbour.partition("=")[0], sorted(pins(together).keys() - pins(alone).keys())
        print(f"| {name} {pins(together)[name]} | {', '.join(added)} |", flush=True)


def install_alone(folder, python):
    settings = {"seal_max_age_secs": 0.2, "retention_hours": 0.0001, "archive_interval_secs": 1}
    system = System(folder / "data", ["--archive"], settings)
    print("| Python | Extra | Versions | Packages | MB | |\n|---|---|---|--:|--:|---|")
    try:
        system.start()
        addresses = environment({f"{name}_url": system.endpoints[name] for name in ("api", "ingest", "nats")})
        for extra, resolution in product(("", "subscribe"), ("lowest-direct", "highest")):
            venv = folder / f"{extra}-{resolution}"
            uv("venv", "--python", python, venv)
            install = ("pip", "install", "--python", venv)
            extras = ["--extra", extra] if extra else []
            uv(*install, "--resolution", resolution, "-r", CLIENT / "pyproject.toml", *extras)
            uv(*install, "--no-deps", "--reinstall", CLIENT)
            uv("pip", "check", "--python", venv)
            size = sum(
                each.stat().st_size for each in venv.glob("lib/*/site-packages/**/*") if each.is_file()
            )
            run(
                venv / "bin/python",
                "-I",
                ROOT / "tests/client/application.py",
                extra or "http",
                env=addresses,
            )
            found = pins(uv("pip", "list", "--format=freeze", "--python", venv))
            version = run(venv / "bin/python", "--version").split()[1]
            listed = ", ".join(" ".join(pin) for pin in found.items())
            print(f"| {version} | {extra} | {resolution} | {len(found)} | {size / 1e6:.1f} | {listed} |")
    finally:
        system.close()


def install_both(folder):
    """Whichever of the two distributions is removed, the other stays whole."""
    venv, same = (
        folder / "both",
        "import ebbtide_client, ebbtide; assert ebbtide.Client is ebbtide_client.Client",
    )
    uv("venv", "--python", sys.executable, venv)
    for step, program in (
        (("install", "-c", ROOT / "requirements/runtime.txt", ROOT), same),
        (("install", CLIENT), same),
        (("uninstall", "ebbtide-client"), same),
        (("install", CLIENT), same),
        (("uninstall", "ebbtide"), "import ebbtide_client; ebbtide_client.Client().close()"),
    ):
        uv("pip", *step, "--python", venv)
        run(venv / "bin/python", "-I", "-c", program)
    print("Beside the whole product, either can be removed and the other works.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.10", help="the version or the path of the client's Python")
    parser.add_argument("--only", choices=("resolve", "alone", "both"))
    given = parser.parse_args()
    follow_the_machines_settings()
    with tempfile.TemporaryDirectory() as name:
        steps = {
            "resolve": resolve,
            "alone": lambda: install_alone(Path(name), given.python),
            "both": lambda: install_both(Path(name)),
        }
        for step in [given.only] if given.only else steps:
            steps[step]()
            print(flush=True)

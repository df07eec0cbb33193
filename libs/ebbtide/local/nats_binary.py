"""Finds a nats-server that can fsync before it acknowledges, or unpacks the distribution's."""

import fcntl
import logging
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ebbtide.domain.errors import EbbtideError, UsageError

OLDEST_VERSION = (2, 10)
_PACKAGE = "nats-server"
_DEBIAN_SUITE = "trixie"
_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_APT_TIMEOUT_SECONDS = 600

log = logging.getLogger(__name__)


class _NotUnpacked(Exception):
    """The distribution's nats-server could not be unpacked."""


def find_nats_server(configured: Path | None = None, environ: Mapping[str, str] = os.environ) -> Path:
    """The configured program, else the first recent one on PATH, else one in the user's cache."""
    if configured is not None:
        return _check_configured(configured, environ)
    # Debian installs it in /usr/sbin, which is not on an ordinary user's PATH.
    for folder in [*os.get_exec_path(environ), "/usr/sbin"]:
        if folder and _is_recent(Path(folder, _PACKAGE)):
            return Path(folder, _PACKAGE).absolute()
    cached = Path(environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ebbtide", _PACKAGE).absolute()
    try:
        if not _is_recent(cached):
            _unpack_once(cached, environ)
    except (_NotUnpacked, OSError, subprocess.TimeoutExpired) as error:
        raise EbbtideError(
            f"nats-server 2.10 or later is not on PATH, and could not be unpacked: {error}\n"
            f"{_how_to_install()}, then put it on PATH or name it in EBBTIDE_NATS_SERVER."
        ) from None
    return cached


def unpack_debians(suite: str, target: Path) -> None:
    """Unpack the nats-server of any Debian suite, to test against."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _unpack(target, os.environ, suite)


def version_of(program: Path) -> tuple[int, ...] | None:
    try:
        answer = subprocess.run(
            [program.absolute(), "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"nats-server.*?(\d+)\.(\d+)\.(\d+)", answer.stdout)
    return tuple(map(int, match.groups())) if match else None


def _is_recent(program: Path) -> bool:
    return (version_of(program) or ()) >= OLDEST_VERSION


def _check_configured(configured: Path, environ: Mapping[str, str]) -> Path:
    program = Path(shutil.which(configured, path=environ.get("PATH")) or configured).absolute()
    version = version_of(program)
    if version is None:
        raise UsageError(f"EBBTIDE_NATS_SERVER names {configured}, which does not run as nats-server")
    if version < OLDEST_VERSION:
        raise UsageError(
            f"EBBTIDE_NATS_SERVER names version {'.'.join(map(str, version))}, which can't fsync before "
            "it acknowledges: 2.10 or later is needed"
        )
    return program


def _unpack_once(target: Path, environ: Mapping[str, str]) -> None:
    if not all(shutil.which(tool, path=environ.get("PATH")) for tool in ("apt-get", "dpkg-deb")):
        raise _NotUnpacked("this system has no apt")
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_recent(target):
            return
        log.warning("Unpacking the distribution's nats-server into %s; this happens once", target.parent)
        _unpack(target, environ, _DEBIAN_SUITE)


def _unpack(target: Path, environ: Mapping[str, str], debian_suite: str) -> None:
    failure = "apt names no mirror of Debian or Ubuntu"
    for sources in _candidate_sources(environ, debian_suite):
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            try:
                _download(sources, Path(folder), environ).replace(target)
                return
            except _NotUnpacked as error:
                failure = str(error)
    raise _NotUnpacked(failure)


def _candidate_sources(environ: Mapping[str, str], debian_suite: str) -> Iterator[str]:
    """Source lists to try in turn, naming only mirrors that the machine is already set to use."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    lines = _run([*listing, "Created-By: Packages"], Path("/"), environ).splitlines()
    suites = [(suite, uri) for suite, _, uri in (line.partition(" ") for line in dict.fromkeys(lines))]
    system = _os_release()
    if "ubuntu" in _family(system):
        # Ubuntu neither trusts Debian's keys nor names its mirrors, and has 2.10 itself from 24.04 on.
        codename = system.get("UBUNTU_CODENAME") or system.get("VERSION_CODENAME", "")
        for uri in dict.fromkeys(uri for suite, uri in suites if suite == codename):
            for release in dict.fromkeys((codename, "noble")):
                yield f"deb {uri} {release} universe\ndeb {uri} {release}-updates universe\n"
        return
    own = (system.get("VERSION_CODENAME"), _DEBIAN_SUITE, "stable", "oldstable", "testing", "unstable", "sid")
    signer = f"[signed-by={_DEBIAN_KEYRING}] " if _DEBIAN_KEYRING.exists() else ""
    for uri in dict.fromkeys(uri for suite, uri in suites if suite in own):
        yield f"deb {signer}{uri} {debian_suite} main\n"


def _download(sources: str, folder: Path, environ: Mapping[str, str]) -> Path:
    for name in ("lists/partial", "cache/archives/partial", "none"):
        (folder / name).mkdir(parents=True)
    (folder / "sources.list").write_text(sources)
    (folder / "status").touch()
    # The machine's hooks act on its own lists and caches, and some of them need root.
    (folder / "apt.conf").write_text(
        "".join(
            f"#clear {key};\n"
            for key in (
                "APT::Update::Pre-Invoke",
                "APT::Update::Post-Invoke",
                "APT::Update::Post-Invoke-Success",
                "APT::Default-Release",
                "Acquire::IndexTargets::deb::DEP-11",
                "Acquire::IndexTargets::deb::CNF",
            )
        )
    )
    options = {
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": folder / "none",
        "Dir::Etc::preferences": folder / "status",
        "Dir::Etc::preferencesparts": folder / "none",
        "Dir::State::lists": folder / "lists",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder / "cache",
        "Acquire::Languages": "none",
        "Acquire::AllowInsecureRepositories": "false",
        "APT::Get::AllowUnauthenticated": "false",
        "APT::Update::Error-Mode": "any",
    }
    apt = ["apt-get", "-q", "-c", str(folder / "apt.conf"), *(f"-o{k}={v}" for k, v in options.items())]
    _run([*apt, "update"], folder, environ)
    _run([*apt, "download", _PACKAGE], folder, environ)
    for package in folder.glob("*.deb"):
        _run(["dpkg-deb", "--extract", str(package), "root"], folder, environ)
    for program in folder.glob(f"root/usr/*bin/{_PACKAGE}"):
        if _is_recent(program):
            return program
    raise _NotUnpacked("the distribution's package is older than 2.10, or does not run here")


def _run(command: list[str], folder: Path, environ: Mapping[str, str]) -> str:
    done = subprocess.run(
        command,
        cwd=folder,
        env={**environ, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_APT_TIMEOUT_SECONDS,
    )
    if done.returncode:
        reason = " ".join(done.stderr.strip().splitlines()[-2:])
        raise _NotUnpacked(f"{command[0]} said: {re.sub(r'//[^/ ]*@', '//', reason)}")
    return done.stdout


def _os_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def _family(system: Mapping[str, str]) -> list[str]:
    return [system.get("ID", ""), *system.get("ID_LIKE", "").split()]


def _how_to_install() -> str:
    commands = {
        "darwin": "brew install nats-server",
        "alpine": "apk add nats-server",
        "fedora": "sudo dnf install nats-server",
        "ubuntu": "sudo apt-get install nats-server (Ubuntu 24.04 or later)",
        "debian": "sudo apt-get install nats-server (Debian 13 or later)",
    }
    release = "take it from https://github.com/nats-io/nats-server/releases"
    for name in [platform.system().lower(), *_family(_os_release())]:
        if name in commands:
            return f"Run {commands[name]}, or {release}"
    return release[0].upper() + release[1:]

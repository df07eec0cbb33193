"""Writes the NATS users and the bucket policies. The defaults give the files in deploy/."""

import argparse
import json
from pathlib import Path

from ebbtide.admin.grants import ROLES, STORE_GRANTS, STORE_ROLES, StoreGrants, subjects_of


def users(log: str, shard_count: int) -> str:
    lines = [
        f"# Written by scripts/write_grants.py for LOG={log} and SHARD_COUNT={shard_count}.",
        "# Each password is a variable of the server's environment, and must begin with a letter.",
        "authorization {",
        "  users: [",
    ]
    for role in ROLES:
        subjects = subjects_of(role, log, shard_count)
        lines += ["    {", f"      user: {role}", f"      password: $NATS_PASSWORD_{role.upper()}"]
        lines += ["      permissions {"]
        for verb, allowed in (("publish", subjects.publish), ("subscribe", subjects.subscribe)):
            lines += [f"        {verb} {{ allow: [", *(f'          "{s}"' for s in allowed), "        ] }"]
        if subjects.answers:
            lines += ['        allow_responses { max: 1, expires: "1h" }']
        lines += ["      }", "    }"]
    return "\n".join([*lines, "  ]", "}", ""])


def policy(grants: StoreGrants, places: dict[str, list[str]]) -> str:
    def objects(prefixes: dict[str, tuple[str, ...]]) -> list[str]:
        return [
            f"arn:aws:s3:::{place}/{prefix}{'' if prefix.endswith('.json') else '*'}"
            for store, each in prefixes.items()
            for place in places[store]
            for prefix in each
        ]

    # Without ListBucket, S3 answers "denied" for a key that is only absent.
    buckets = {f"arn:aws:s3:::{place.split('/')[0]}" for store in grants.read for place in places[store]}
    resources = {
        "s3:ListBucket": sorted(buckets),
        "s3:GetObject": objects(dict.fromkeys(grants.read, ("",))),
        "s3:PutObject": objects(dict(grants.write)),
        "s3:DeleteObject": objects(dict(grants.delete)),
    }
    statements = [
        {"Effect": "Allow", "Action": [action], "Resource": named}
        for action, named in resources.items()
        if named
    ]
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, indent=2) + "\n"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--log", default="ebbtide")
    parser.add_argument("--shard-count", type=int, default=1)
    for store in STORE_ROLES:
        parser.add_argument(f"--{store}", nargs="+", default=[f"ebbtide-{store}"], metavar="BUCKET[/PREFIX]")
    given = parser.parse_args(arguments)
    places = {s: [p.removeprefix("s3://").strip("/") for p in getattr(given, s)] for s in STORE_ROLES}
    files = {f"policies/{role}.json": policy(grants, places) for role, grants in STORE_GRANTS.items()}
    for name, text in (files | {"nats/users.conf": users(given.log, given.shard_count)}).items():
        (given.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (given.folder / name).write_text(text)


if __name__ == "__main__":
    main()

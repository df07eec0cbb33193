"""The runbook's commands, and the operator's others, given to a running deployment as its operator."""

import asyncio
import io
import json
import os
import re
import shlex
import time
from contextlib import suppress
from unittest import mock

import httpx
import nats
import pyarrow.parquet as pq
from click.testing import CliRunner

from ebbtide.admin.grants import SERVICES
from ebbtide.cli import context
from ebbtide.cli.main import main
from tests.support.manual import runbook
from tests.system.deploy.shipped import TOP


class OnCall:
    def __init__(self, deployment, s3):
        self.deployment, self.s3, self.env, self.given = deployment, s3, deployment.env("init"), set()

    def not_run(self):
        quoted = re.findall(r"`ebbtide\s+([^`]+)`", runbook())
        assert quoted
        return {" ".join(each.split()) for each in quoted} - self.given

    def run(self, command, says, *, status=0, eventually=False, **names):
        """`names` fill in a command's ID, PART or SERVICE. The views lag, so some answers take a moment."""
        self.given.add(command)
        words, deadline = [names.get(word, word) for word in shlex.split(command)], time.monotonic() + 120
        while True:
            context.settings.cache_clear()
            with mock.patch.dict(os.environ, self.env, clear=True):
                result = CliRunner().invoke(main, words, catch_exceptions=False)
            context.settings.cache_clear()
            if result.exit_code == status and (found := re.search(says, result.output, re.DOTALL)):
                return found
            assert eventually and time.monotonic() < deadline, f"{words}: {result.exit_code}\n{result.output}"
            time.sleep(0.2)

    def request(self, role, subject, body=b""):
        async def send():
            user = {
                "user": role,
                "password": self.deployment.password(role),
                "inbox_prefix": f"_INBOX.{role}",
            }
            async with await nats.connect(self.deployment.nats_url, **user) as client:
                return json.loads((await client.request(subject, body, 30)).data)

        answer = asyncio.run(send())
        assert "error" not in answer, answer

    def append(self, **outcomes):
        events = [{"execution_id": k, "event_type": "step", "outcome": v} for k, v in outcomes.items()]
        headers = {"Authorization": f"Bearer {self.env['EBBTIDE_TOKEN']}"}
        url = f"{self.deployment.url('ingest')}/api/events"
        httpx.post(url, json=events, headers=headers, trust_env=False, timeout=60).raise_for_status()

    def operate(self):
        self.seal_behind_a_pause()
        self.mend_a_copy()
        self.release_and_archive()
        self.govern()
        self.run("rebuild-views", r"Rebuilt the views, through \d+ facts")
        for command in ("init", "init --new-archive", "init --new-replica"):
            self.run(command, "^The log ebbtide is ready")

    def seal_behind_a_pause(self):
        self.run("pause SERVICE", "The sealer is paused", SERVICE="sealer")
        self.run("pause SERVICE", "The pruner is paused", SERVICE="pruner")
        self.append(stuck=None, open=None, done="completed")
        self.request("producer", "ebbtide.events.0", b"not an event")
        self.run("status", r"sealer +PAUSED.*ebbtide resume sealer", eventually=True)
        self.run("seal", "Sealed 3 records into 1 part")
        self.run("seal --force", "Everything is sealed already")
        self.run("resume sealer", "The sealer is resumed")
        self.run("quarantine list", "not an event")
        self.run("quarantine replay", "1 line still can't be events", status=1)

    def mend_a_copy(self):
        part = self.run("why ID", r"running.*abandon stuck.*part:\n +(\S+)", ID="stuck", eventually=True)[1]
        self.part = part
        self.run("why PART", r"3 records\): running.*held by", PART=part, eventually=True)
        self.run("prune --dry-run", "Would keep .*: running", eventually=True)
        self.run("part set-aside PART --reason test", "good copy", status=1, PART=part)
        # Until the tail is trimmed, the replicator may read this copy, and find the damage first.
        self.run("status --json", r'"tail":\{[^}]*"messages":0.*"unreplicated_records":0', eventually=True)
        (copy,) = self.s3.list_objects_v2(Bucket="ebbtide-replica", Prefix=f"parts/{part}")["Contents"]
        self.s3.put_object(Bucket="ebbtide-replica", Key=copy["Key"], Body=b"rot")
        self.run("verify", f"DAMAGED .*{re.escape(part)}", status=1)
        self.run("verify --repair", "0 damaged, 1 repaired")

    def release_and_archive(self):
        self.run("abandon ID", "Abandoned stuck", ID="stuck")
        self.run(
            "archive ID", "copy of stuck: 2 records|Archived stuck: 2 records", ID="stuck", eventually=True
        )
        self.run("archive ID", "Archived done: 1 record", ID="done")
        self.run("archive ID", "Verified the archive copy of done", ID="done", eventually=True)
        self.run("retry-failed --all", "0 executions will be tried again")
        self.run("retry-failed --stale", "0 executions will be tried again")
        self.run("compact", "paused", status=1)
        self.run("compact --force", r"From \d+ parts? of .* to \d+ part", eventually=True)
        self.run(
            "why ID", r"1 record in 1 part:\n(?!.*" + re.escape(self.part) + ")", ID="open", eventually=True
        )
        self.run("resume pruner", "The pruner is resumed")
        self.run("compact", "Nothing to compact|From ")
        self.run("quarantine drop --force", "Dropped 1 line")
        self.run("pause SERVICE", "The archiver is paused", SERVICE="archiver")
        self.run("resume SERVICE", "The archiver is resumed", SERVICE="archiver")

    def govern(self):
        policy = self.deployment.folder / "policy.yaml"
        policy.write_text(re.search(r"```yaml\n(.*?)```", (TOP / "docs/retention.md").read_text(), re.S)[1])
        self.run("policy plan FILE", r"In all, 0 of \d archived", FILE=str(policy))
        self.run("policy confirm", "the expirer has no EBBTIDE_POLICY_FILE", status=2)
        self.run("hold place done --reason dispute", "Placed a hold on execution done")
        self.run("hold list", "execution done .*dispute", eventually=True)
        self.run("erase done --reason asked --yes", "hold|held", status=1)
        self.run("hold release done --reason settled", "Released the hold")
        self.run("erase done --reason asked --yes", "Erased done")
        self.run("audit", "dispute.*settled.*asked", eventually=True)
        asyncio.run(self.deployment.until(lambda: self.packed_ids() == {"stuck"}))
        self.run("erasures", "1 erased")
        self.run("ls", "stuck")
        self.run("history stuck", "abandoned")

    def packed_ids(self):
        """None if a pack went while they were being read."""
        listed = self.s3.list_objects_v2(Bucket="ebbtide-archive", Prefix="packs/events/0").get(
            "Contents", ()
        )
        with suppress(self.s3.exceptions.NoSuchKey):
            files = [self.s3.get_object(Bucket="ebbtide-archive", Key=each["Key"])["Body"] for each in listed]
            tables = [pq.read_table(io.BytesIO(file.read())) for file in files]
            return {key for table in tables for key in table["execution_id"].to_pylist()}

    def check_and_restore(self):
        self.run("check", "NATS, tried: can publish.*can read and write.*0 failed, 0 in excess")
        self.append(late=None)
        for name in SERVICES:
            self.deployment.processes[name].terminate()
        for name in SERVICES:
            self.deployment.processes[name].wait(60)
        self.run("restore", "already holds this log", status=1)
        unsealed = {"execution_id": "unsealed", "event_type": "step"}
        self.request("producer", "ebbtide.events.0", json.dumps(unsealed).encode())
        self.request("operator", "$JS.API.STREAM.DELETE.ebbtide-lifecycle")
        self.run("restore", r"The archive holds 1 execution, with 2 records.*from the old tail got new")
        # With the services down, the command does their work itself, as the operator.
        self.run("rebuild-views", "Rebuilt the views")
        self.run("verify", r"Checked [1-9]\d* objects: 0 damaged")

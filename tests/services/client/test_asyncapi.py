import json
import re

from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from ebbtide.bus.stream import read_present
from scripts.describe_facts import ROOT, documents
from tests.services.pipeline.damage import keep_snapshots
from tests.support.rig import execution


def test_the_documents_match_the_proto_file():
    for path, content in documents().items():
        assert path.read_text(encoding="utf-8") == content, f"{path.name} is stale: run make proto"


async def test_published_facts_match_the_schemas_of_their_channels(rig, tmp_path):
    log = await rig(expire_enabled=True, replica_urls=tmp_path / "replica")
    await log.bus.tails[0].append(log.bus.names.events(0), b"not an event")
    await log.seal(execution("a", workflow="w", labels={"k": "v"}, refs=["b"]) + execution("b", outcome=None))
    await log.settle()
    await log.command("expirer", "erase", execution_id="b", reason="asked", by="test")
    await log.settle("expirer", "sealer", "replicator", "archiver", "pruner")
    await keep_snapshots(log)

    text = (ROOT / "docs/asyncapi.yaml").read_text(encoding="utf-8")
    document = YAML(typ="safe").load(text)
    for path in set(re.findall(r"\$ref: '#/(.*)'", text)):
        target = document
        for step in path.split("/"):
            target = target[step]
    for name, schema in document["components"]["schemas"].items():
        Draft7Validator.check_schema(schema)
        # The document leaves room for later fields, but must itself lack none.
        schema["additionalProperties"] = name == "CloudEventsHeaders"

    stream, seen = log.bus.lifecycle.stream, set()
    async for message in read_present(stream, 1, (await stream.state()).last):
        name, family, fact, shard = message.subject.split(".")
        if family == "lifecycle":
            assert document["channels"][fact]["address"].format(log=name, shard=shard) == message.subject
            described = document["components"]["messages"][fact]
            assert described["name"] == message.headers["ce-type"]
            for part, value in (("payload", json.loads(message.data)), ("headers", dict(message.headers))):
                Draft7Validator(described[part] | {"components": document["components"]}).validate(value)
            seen.add(fact)
    assert seen >= {"PartSealed", "EventsQuarantined", "ExecutionArchived", "PartPruned", "ErasureCompleted"}

"""Today's .proto files and OpenAPI documents, in the forms that a baseline keeps."""

import subprocess
import sys
from pathlib import Path

PROTO = Path(__file__).parents[2] / "proto"
IMAGE = "facts.binpb"
_BUF = Path(sys.executable).with_name("buf")


def write_image(target):
    subprocess.run([_BUF, "build", PROTO, "--exclude-source-info", "-o", target], check=True)


def proto_breaks(image, proto=PROTO):
    done = subprocess.run([_BUF, "breaking", proto, "--against", image], capture_output=True, text=True)
    assert done.returncode == (100 if done.stdout else 0), done.stderr
    return done.stdout.splitlines()


async def openapi_documents(log):
    return {
        f"openapi-{name}.json": (await client.get("/openapi.json")).raise_for_status().json()
        for name, client in (("api", log.api), ("ingest", log.ingest))
    }

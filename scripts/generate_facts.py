"""Writes the client's module of facts from facts.proto. With --check, only says whether it is current."""

import re
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc  # type: ignore[import-untyped]

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "libs/client/ebbtide_client/facts.py"

# protoc's module refuses a runtime older than itself, which would pin each application's Protobuf. Without
# that check it only hands a descriptor to the runtime, and `make test-client` tries that on the oldest.
_EDITS = {
    r"from google.protobuf import runtime_version as _runtime_version\n": "",
    r"_runtime_version.ValidateProtobufRuntimeVersion\([^)]*\)\n": "",
    r"'ebbtide.lifecycle.v1.facts_pb2'": "'ebbtide_client.facts'",
}


def generated() -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"-I{ROOT / 'proto'}", f"-I{files('grpc_tools') / '_proto'}"]
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        if protoc.main(["protoc", *paths, *outputs, "ebbtide/lifecycle/v1/facts.proto"]):
            sys.exit("protoc failed")
        module = Path(folder, "ebbtide/lifecycle/v1/facts_pb2.py")
        code, stub = module.read_text(), module.with_suffix(".pyi").read_text()
    for pattern, replacement in _EDITS.items():
        code, count = re.subn(pattern, replacement, code)
        if count != 1:
            sys.exit(f"protoc's module has changed: {pattern} is there {count} times")
    return {TARGET: code, TARGET.with_suffix(".pyi"): stub}


if __name__ == "__main__":
    for path, text in generated().items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit("The generated code is stale: run make proto")

"""The console's own files."""

import re
from importlib.resources import files
from pathlib import Path
from posixpath import dirname, join, normpath

STATIC = Path(str(files("ebbtide_api"))) / "static"


async def test_every_file_is_used_and_comes_from_the_api_under_a_strict_policy(rig):
    log = await rig(api_tokens="needed:read")
    page = await log.api.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "//" not in policy
    wanted = re.findall(r'"(?:\./)?console/([^"]+)"', page.text)
    for name in wanted:
        answer = (await log.api.get(f"/console/{name}")).raise_for_status()
        imported = {
            normpath(join(dirname(name), each))
            for each in re.findall(r'(?:from |import\()"(\.[^"]+)"', answer.text)
        }
        wanted += imported - set(wanted)
    present = {str(path.relative_to(STATIC)) for path in STATIC.rglob("*") if path.is_file()}
    assert present - set(wanted) == {"index.html", "vendor/htm/LICENSE", "vendor/preact/LICENSE"}
    assert (await log.api.get("/", headers={"If-None-Match": page.headers["ETag"]})).status_code == 304
    for outside in ("..%2Fservice.py", "lib/%2E%2E/%2E%2E/service.py", "lib"):
        assert (await log.api.get(f"/console/{outside}")).status_code == 404

"""Comparing an execution's objects with their digests, and with what was announced as archived."""

from ebbtide.archive import keys
from ebbtide.archive.codec import ArchiveCorrupt, decode_manifest, encode_manifest
from ebbtide.archive.manifests import remembered_manifest
from ebbtide.archive.objects import date_reference_matches, read_segment
from ebbtide.domain.errors import NewerFormat
from ebbtide.domain.executions import ExecutionInfo
from ebbtide.domain.findings import Finding, Page
from ebbtide.domain.manifest import Manifest
from ebbtide.stores.base import InColdStorage, Reader


async def verify(archive: Reader, info: ExecutionInfo) -> Page:
    page, remembered = Page(), remembered_manifest(info)
    if remembered is None or not info.segments:
        return page

    def found(kind: str, key: str, problem: object) -> None:
        said = str(problem).removeprefix(f"the archive object {key} ")
        page.findings.append(Finding(kind, archive.name, key, said))

    manifest: Manifest | None = None
    try:
        manifest = await _sound_manifest(archive, remembered)
    except (ArchiveCorrupt, NewerFormat) as error:
        found("manifest", keys.manifest_key(info.execution_id), error)
    except InColdStorage:
        page.cold.append(f"{keys.manifest_key(info.execution_id)} in {archive.name}")
    segments = (manifest or remembered).segments
    for segment in segments:
        try:
            await read_segment(archive, segment)
        except ArchiveCorrupt as error:
            found("segment", segment.data_key, error)
        except InColdStorage:
            page.cold.append(f"{segment.data_key} in {archive.name}")
    if manifest and manifest.segments:
        key = keys.date_reference_key((manifest.started_at or "")[:10], info.execution_id)
        try:
            if not await date_reference_matches(archive, manifest):
                found("date reference", key, "is missing, or differs from the manifest")
        except InColdStorage:
            page.cold.append(f"{key} in {archive.name}")
    page.objects = len(segments) + 2
    return page


async def _sound_manifest(archive: Reader, remembered: Manifest) -> Manifest:
    key = keys.manifest_key(remembered.execution_id)
    stored = await archive.get(key)
    if stored is None:
        raise ArchiveCorrupt(key, "is missing")
    manifest = decode_manifest(stored.data, key)
    if stored.data != encode_manifest(manifest):
        raise ArchiveCorrupt(key, "is not as it was written")
    announced = [
        segment for segment in remembered.segments if segment.max_sequence > manifest.removed_through
    ]
    if (
        manifest.covered_through < remembered.covered_through
        or manifest.segments[: len(announced)] != announced
    ):
        raise ArchiveCorrupt(key, "does not list what was announced as archived")
    return manifest

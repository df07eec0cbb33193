"""What the archiver counts."""

from enum import StrEnum


class ArchiveOutcome(StrEnum):
    """How work on an execution ended (the first five), or on one of its objects."""

    ARCHIVED = "archived"
    RE_ARCHIVED = "re_archived"
    ALREADY_ARCHIVED = "already_archived"
    OUT_OF_COVERAGE = "out_of_coverage"
    ARCHIVE_FAILED = "archive_failed"
    VERIFIED_DURABLE = "verified_durable"
    VERIFY_FAILED = "verify_failed"
    INDEXED = "indexed"
    INDEX_FAILED = "index_failed"

"""The errors that a user can meet, each with a stable code."""

from enum import StrEnum

from ebbtide_client.errors import EbbtideError as EbbtideError
from ebbtide_client.errors import Halted as Halted
from ebbtide_client.errors import NewerFormat as NewerFormat
from ebbtide_client.errors import UsageError as UsageError


class HaltReason(StrEnum):
    """Why a service has stopped its work. These are the labels of the metric `ebbtide_halted`."""

    REWIND = "rewind"
    STORE_AHEAD = "store_ahead"
    SUPERSEDED = "superseded"
    ARCHIVE_BEHIND = "archive_behind"
    READ_ONLY = "read_only"
    CLOCK_SKEW = "clock_skew"
    STREAM_GAP = "stream_gap"
    BAD_FACT = "bad_fact"
    NEWER_FORMAT = "newer_format"
    WRONG_STORE = "wrong_store"
    NOTE_DAMAGED = "note_damaged"
    NOT_INITIALISED = "not_initialised"
    NATS_UNAVAILABLE = "nats_unavailable"
    NATS_UNWRITABLE = "nats_unwritable"
    VIEWS_UNAVAILABLE = "views_unavailable"
    STORE_UNAVAILABLE = "store_unavailable"
    STORE_UNMARKED = "store_unmarked"
    STORE_DENIED = "store_denied"
    STORE_FULL = "store_full"
    PAUSED = "paused"
    OTHER = "other"

"""Records as the JSON lines that `ebbtide import` reads."""

import msgspec

from ebbtide.domain.events import MAX_EVENT_BYTES, Event, encode_event

_DERIVED_ID_BYTES = 64


class _Receipt(msgspec.Struct):
    """The time at which a record arrived."""

    received_at: str


_decode_event = msgspec.json.Decoder(Event).decode
_decode_receipt = msgspec.json.Decoder(_Receipt).decode


class Lines:
    """Encodes records as JSON lines.

    Unless `as_sent`, an event without a time gets that of its receipt, which another log can't know.
    """

    heading = b""

    def __init__(self, *, as_sent: bool) -> None:
        self._as_sent = as_sent
        self._without_id = self._given_time = self._too_large = 0

    def encode(self, record: bytes) -> bytes:
        event = _decode_event(record)
        self._without_id += event.event_id is None
        if event.time is None and not self._as_sent:
            event.time = _decode_receipt(record).received_at
            self._given_time += event.event_id is not None
        line = encode_event(event)
        self._too_large += len(line) + (event.event_id is None) * _DERIVED_ID_BYTES > MAX_EVENT_BYTES
        return line + b"\n"

    def warnings(self) -> list[str]:
        again = "which an import into this same log would add again"
        counts = {
            f"events without an event_id, {again}": self._without_id,
            f"events given their time of receipt, {again} (--as-sent prevents that)": self._given_time,
            "events so near 4 MiB that, with a time or an id added, `import` may refuse": self._too_large,
        }
        return [f"{what}: {count:,}" for what, count in counts.items() if count]

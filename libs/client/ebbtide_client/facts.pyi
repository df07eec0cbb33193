import datetime

from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Ending(_message.Message):
    __slots__ = ("outcome", "time", "received_at", "sequence", "fingerprint")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_AT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    outcome: str
    time: _timestamp_pb2.Timestamp
    received_at: _timestamp_pb2.Timestamp
    sequence: int
    fingerprint: str
    def __init__(self, outcome: _Optional[str] = ..., time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., received_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., sequence: _Optional[int] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class ExecutionSummary(_message.Message):
    __slots__ = ("status", "workflow", "kind", "parent_id", "labels", "refs", "started_at", "last_received_at", "endings", "last_start")
    class LabelsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATUS_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    REFS_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    LAST_RECEIVED_AT_FIELD_NUMBER: _ClassVar[int]
    ENDINGS_FIELD_NUMBER: _ClassVar[int]
    LAST_START_FIELD_NUMBER: _ClassVar[int]
    status: str
    workflow: str
    kind: str
    parent_id: str
    labels: _containers.ScalarMap[str, str]
    refs: _containers.RepeatedScalarFieldContainer[str]
    started_at: _timestamp_pb2.Timestamp
    last_received_at: _timestamp_pb2.Timestamp
    endings: _containers.RepeatedCompositeFieldContainer[Ending]
    last_start: _timestamp_pb2.Timestamp
    def __init__(self, status: _Optional[str] = ..., workflow: _Optional[str] = ..., kind: _Optional[str] = ..., parent_id: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., refs: _Optional[_Iterable[str]] = ..., started_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., last_received_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., endings: _Optional[_Iterable[_Union[Ending, _Mapping]]] = ..., last_start: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Extent(_message.Message):
    __slots__ = ("execution_id", "record_count", "raw_bytes", "min_sequence", "max_sequence", "summary", "dropped_through")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    RECORD_COUNT_FIELD_NUMBER: _ClassVar[int]
    RAW_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MAX_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    DROPPED_THROUGH_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    record_count: int
    raw_bytes: int
    min_sequence: int
    max_sequence: int
    summary: ExecutionSummary
    dropped_through: int
    def __init__(self, execution_id: _Optional[str] = ..., record_count: _Optional[int] = ..., raw_bytes: _Optional[int] = ..., min_sequence: _Optional[int] = ..., max_sequence: _Optional[int] = ..., summary: _Optional[_Union[ExecutionSummary, _Mapping]] = ..., dropped_through: _Optional[int] = ...) -> None: ...

class TailRange(_message.Message):
    __slots__ = ("first", "last")
    FIRST_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    first: int
    last: int
    def __init__(self, first: _Optional[int] = ..., last: _Optional[int] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("name", "size_bytes", "sha256", "record_count", "tail_ranges", "oldest_received_at", "executions")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    RECORD_COUNT_FIELD_NUMBER: _ClassVar[int]
    TAIL_RANGES_FIELD_NUMBER: _ClassVar[int]
    OLDEST_RECEIVED_AT_FIELD_NUMBER: _ClassVar[int]
    EXECUTIONS_FIELD_NUMBER: _ClassVar[int]
    name: str
    size_bytes: int
    sha256: str
    record_count: int
    tail_ranges: _containers.RepeatedCompositeFieldContainer[TailRange]
    oldest_received_at: _timestamp_pb2.Timestamp
    executions: _containers.RepeatedCompositeFieldContainer[Extent]
    def __init__(self, name: _Optional[str] = ..., size_bytes: _Optional[int] = ..., sha256: _Optional[str] = ..., record_count: _Optional[int] = ..., tail_ranges: _Optional[_Iterable[_Union[TailRange, _Mapping]]] = ..., oldest_received_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., executions: _Optional[_Iterable[_Union[Extent, _Mapping]]] = ...) -> None: ...

class PartSealed(_message.Message):
    __slots__ = ("part", "trigger", "sealed_through", "sealed_through_time", "follows")
    PART_FIELD_NUMBER: _ClassVar[int]
    TRIGGER_FIELD_NUMBER: _ClassVar[int]
    SEALED_THROUGH_FIELD_NUMBER: _ClassVar[int]
    SEALED_THROUGH_TIME_FIELD_NUMBER: _ClassVar[int]
    FOLLOWS_FIELD_NUMBER: _ClassVar[int]
    part: Part
    trigger: str
    sealed_through: int
    sealed_through_time: _timestamp_pb2.Timestamp
    follows: int
    def __init__(self, part: _Optional[_Union[Part, _Mapping]] = ..., trigger: _Optional[str] = ..., sealed_through: _Optional[int] = ..., sealed_through_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., follows: _Optional[int] = ...) -> None: ...

class EventsQuarantined(_message.Message):
    __slots__ = ("key", "line_count", "first_reason", "size_bytes")
    KEY_FIELD_NUMBER: _ClassVar[int]
    LINE_COUNT_FIELD_NUMBER: _ClassVar[int]
    FIRST_REASON_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    key: str
    line_count: int
    first_reason: str
    size_bytes: int
    def __init__(self, key: _Optional[str] = ..., line_count: _Optional[int] = ..., first_reason: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Replica(_message.Message):
    __slots__ = ("name", "store_id", "domain", "off_node")
    NAME_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    OFF_NODE_FIELD_NUMBER: _ClassVar[int]
    name: str
    store_id: str
    domain: str
    off_node: bool
    def __init__(self, name: _Optional[str] = ..., store_id: _Optional[str] = ..., domain: _Optional[str] = ..., off_node: _Optional[bool] = ...) -> None: ...

class ReplicasChanged(_message.Message):
    __slots__ = ("replicas", "archive_off_node", "changed_at")
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_OFF_NODE_FIELD_NUMBER: _ClassVar[int]
    CHANGED_AT_FIELD_NUMBER: _ClassVar[int]
    replicas: _containers.RepeatedCompositeFieldContainer[Replica]
    archive_off_node: bool
    changed_at: _timestamp_pb2.Timestamp
    def __init__(self, replicas: _Optional[_Iterable[_Union[Replica, _Mapping]]] = ..., archive_off_node: _Optional[bool] = ..., changed_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class PartReplicated(_message.Message):
    __slots__ = ("part", "replica", "store_id", "verified_at")
    PART_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    STORE_ID_FIELD_NUMBER: _ClassVar[int]
    VERIFIED_AT_FIELD_NUMBER: _ClassVar[int]
    part: str
    replica: str
    store_id: str
    verified_at: _timestamp_pb2.Timestamp
    def __init__(self, part: _Optional[str] = ..., replica: _Optional[str] = ..., store_id: _Optional[str] = ..., verified_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class CopiesDropped(_message.Message):
    __slots__ = ("replica", "parts", "cause", "dropped_at")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_AT_FIELD_NUMBER: _ClassVar[int]
    replica: str
    parts: _containers.RepeatedScalarFieldContainer[str]
    cause: str
    dropped_at: _timestamp_pb2.Timestamp
    def __init__(self, replica: _Optional[str] = ..., parts: _Optional[_Iterable[str]] = ..., cause: _Optional[str] = ..., dropped_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class TailTrimmed(_message.Message):
    __slots__ = ("through", "copies_waived")
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    COPIES_WAIVED_FIELD_NUMBER: _ClassVar[int]
    through: int
    copies_waived: bool
    def __init__(self, through: _Optional[int] = ..., copies_waived: _Optional[bool] = ...) -> None: ...

class ArchiveStarted(_message.Message):
    __slots__ = ("execution_ids", "started_at", "by")
    EXECUTION_IDS_FIELD_NUMBER: _ClassVar[int]
    STARTED_AT_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    execution_ids: _containers.RepeatedScalarFieldContainer[str]
    started_at: _timestamp_pb2.Timestamp
    by: str
    def __init__(self, execution_ids: _Optional[_Iterable[str]] = ..., started_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., by: _Optional[str] = ...) -> None: ...

class ArchiveRequested(_message.Message):
    __slots__ = ("execution_ids", "cause", "requested_at")
    EXECUTION_IDS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    REQUESTED_AT_FIELD_NUMBER: _ClassVar[int]
    execution_ids: _containers.RepeatedScalarFieldContainer[str]
    cause: str
    requested_at: _timestamp_pb2.Timestamp
    def __init__(self, execution_ids: _Optional[_Iterable[str]] = ..., cause: _Optional[str] = ..., requested_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("data_key", "data_sha256", "record_count", "min_sequence", "max_sequence", "size_bytes")
    DATA_KEY_FIELD_NUMBER: _ClassVar[int]
    DATA_SHA256_FIELD_NUMBER: _ClassVar[int]
    RECORD_COUNT_FIELD_NUMBER: _ClassVar[int]
    MIN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MAX_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    data_key: str
    data_sha256: str
    record_count: int
    min_sequence: int
    max_sequence: int
    size_bytes: int
    def __init__(self, data_key: _Optional[str] = ..., data_sha256: _Optional[str] = ..., record_count: _Optional[int] = ..., min_sequence: _Optional[int] = ..., max_sequence: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Packed(_message.Message):
    __slots__ = ("pack", "size_bytes", "min_sequence", "sequence_sum")
    PACK_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    MIN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_SUM_FIELD_NUMBER: _ClassVar[int]
    pack: str
    size_bytes: int
    min_sequence: int
    sequence_sum: int
    def __init__(self, pack: _Optional[str] = ..., size_bytes: _Optional[int] = ..., min_sequence: _Optional[int] = ..., sequence_sum: _Optional[int] = ...) -> None: ...

class ExecutionArchived(_message.Message):
    __slots__ = ("execution_id", "summary", "record_count", "covered_through", "segments", "date_references", "archived_at", "incomplete", "restored", "archive_position", "packed")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    RECORD_COUNT_FIELD_NUMBER: _ClassVar[int]
    COVERED_THROUGH_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    DATE_REFERENCES_FIELD_NUMBER: _ClassVar[int]
    ARCHIVED_AT_FIELD_NUMBER: _ClassVar[int]
    INCOMPLETE_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_POSITION_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    summary: ExecutionSummary
    record_count: int
    covered_through: int
    segments: _containers.RepeatedCompositeFieldContainer[Segment]
    date_references: _containers.RepeatedScalarFieldContainer[str]
    archived_at: _timestamp_pb2.Timestamp
    incomplete: bool
    restored: bool
    archive_position: int
    packed: Packed
    def __init__(self, execution_id: _Optional[str] = ..., summary: _Optional[_Union[ExecutionSummary, _Mapping]] = ..., record_count: _Optional[int] = ..., covered_through: _Optional[int] = ..., segments: _Optional[_Iterable[_Union[Segment, _Mapping]]] = ..., date_references: _Optional[_Iterable[str]] = ..., archived_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., incomplete: _Optional[bool] = ..., restored: _Optional[bool] = ..., archive_position: _Optional[int] = ..., packed: _Optional[_Union[Packed, _Mapping]] = ...) -> None: ...

class ArchiveSkipped(_message.Message):
    __slots__ = ("execution_id", "through")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    through: int
    def __init__(self, execution_id: _Optional[str] = ..., through: _Optional[int] = ...) -> None: ...

class ArchiveFailed(_message.Message):
    __slots__ = ("execution_id", "stage", "error", "key", "attempt", "failed_at", "retry_at", "parked")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    FAILED_AT_FIELD_NUMBER: _ClassVar[int]
    RETRY_AT_FIELD_NUMBER: _ClassVar[int]
    PARKED_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    stage: str
    error: str
    key: str
    attempt: int
    failed_at: _timestamp_pb2.Timestamp
    retry_at: _timestamp_pb2.Timestamp
    parked: bool
    def __init__(self, execution_id: _Optional[str] = ..., stage: _Optional[str] = ..., error: _Optional[str] = ..., key: _Optional[str] = ..., attempt: _Optional[int] = ..., failed_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., retry_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., parked: _Optional[bool] = ...) -> None: ...

class ArchiveDamaged(_message.Message):
    __slots__ = ("execution_id", "reason", "detail", "found_at")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    FOUND_AT_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    reason: str
    detail: str
    found_at: _timestamp_pb2.Timestamp
    def __init__(self, execution_id: _Optional[str] = ..., reason: _Optional[str] = ..., detail: _Optional[str] = ..., found_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class PartRefused(_message.Message):
    __slots__ = ("part", "reason", "detail", "refused_at")
    PART_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    REFUSED_AT_FIELD_NUMBER: _ClassVar[int]
    part: str
    reason: str
    detail: str
    refused_at: _timestamp_pb2.Timestamp
    def __init__(self, part: _Optional[str] = ..., reason: _Optional[str] = ..., detail: _Optional[str] = ..., refused_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class FloorAdvanced(_message.Message):
    __slots__ = ("sequence",)
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    def __init__(self, sequence: _Optional[int] = ...) -> None: ...

class PartPruned(_message.Message):
    __slots__ = ("part", "size_bytes", "record_count")
    PART_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    RECORD_COUNT_FIELD_NUMBER: _ClassVar[int]
    part: str
    size_bytes: int
    record_count: int
    def __init__(self, part: _Optional[str] = ..., size_bytes: _Optional[int] = ..., record_count: _Optional[int] = ...) -> None: ...

class PartsCompacted(_message.Message):
    __slots__ = ("inputs", "output", "input_bytes", "dropped_records")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    DROPPED_RECORDS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedScalarFieldContainer[str]
    output: Part
    input_bytes: int
    dropped_records: int
    def __init__(self, inputs: _Optional[_Iterable[str]] = ..., output: _Optional[_Union[Part, _Mapping]] = ..., input_bytes: _Optional[int] = ..., dropped_records: _Optional[int] = ...) -> None: ...

class PartEvicted(_message.Message):
    __slots__ = ("part", "replica", "size_bytes")
    PART_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    part: str
    replica: str
    size_bytes: int
    def __init__(self, part: _Optional[str] = ..., replica: _Optional[str] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class PartSetAside(_message.Message):
    __slots__ = ("part", "reason", "by")
    PART_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    part: str
    reason: str
    by: str
    def __init__(self, part: _Optional[str] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ...) -> None: ...

class PartsDeleted(_message.Message):
    __slots__ = ("parts",)
    PARTS_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, parts: _Optional[_Iterable[str]] = ...) -> None: ...

class ViewsSnapshotted(_message.Message):
    __slots__ = ("position", "key")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    position: int
    key: str
    def __init__(self, position: _Optional[int] = ..., key: _Optional[str] = ...) -> None: ...

class HoldPlaced(_message.Message):
    __slots__ = ("execution_id", "workflow_pattern", "reason", "by", "decided_at", "name", "label", "only_workflows", "started_from", "started_to", "descendants")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_PATTERN_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ONLY_WORKFLOWS_FIELD_NUMBER: _ClassVar[int]
    STARTED_FROM_FIELD_NUMBER: _ClassVar[int]
    STARTED_TO_FIELD_NUMBER: _ClassVar[int]
    DESCENDANTS_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    workflow_pattern: str
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    name: str
    label: str
    only_workflows: str
    started_from: _timestamp_pb2.Timestamp
    started_to: _timestamp_pb2.Timestamp
    descendants: bool
    def __init__(self, execution_id: _Optional[str] = ..., workflow_pattern: _Optional[str] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., name: _Optional[str] = ..., label: _Optional[str] = ..., only_workflows: _Optional[str] = ..., started_from: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., started_to: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., descendants: _Optional[bool] = ...) -> None: ...

class HoldReleased(_message.Message):
    __slots__ = ("execution_id", "workflow_pattern", "reason", "by", "decided_at", "name", "label")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_PATTERN_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    workflow_pattern: str
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    name: str
    label: str
    def __init__(self, execution_id: _Optional[str] = ..., workflow_pattern: _Optional[str] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., name: _Optional[str] = ..., label: _Optional[str] = ...) -> None: ...

class ExecutionExpired(_message.Message):
    __slots__ = ("execution_id", "through", "workflow", "rule", "policy_digest", "reason", "by", "decided_at", "kind", "status")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    WORKFLOW_FIELD_NUMBER: _ClassVar[int]
    RULE_FIELD_NUMBER: _ClassVar[int]
    POLICY_DIGEST_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    through: int
    workflow: str
    rule: str
    policy_digest: str
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    kind: str
    status: str
    def __init__(self, execution_id: _Optional[str] = ..., through: _Optional[int] = ..., workflow: _Optional[str] = ..., rule: _Optional[str] = ..., policy_digest: _Optional[str] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., kind: _Optional[str] = ..., status: _Optional[str] = ...) -> None: ...

class AgeCorrected(_message.Message):
    __slots__ = ("execution_id", "through", "ages_from")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    AGES_FROM_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    through: int
    ages_from: _timestamp_pb2.Timestamp
    def __init__(self, execution_id: _Optional[str] = ..., through: _Optional[int] = ..., ages_from: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ExecutionErased(_message.Message):
    __slots__ = ("execution_id", "pointed_to_by", "reason", "by", "decided_at", "request_id", "overrides")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    POINTED_TO_BY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    OVERRIDES_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    pointed_to_by: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    request_id: str
    overrides: str
    def __init__(self, execution_id: _Optional[str] = ..., pointed_to_by: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., request_id: _Optional[str] = ..., overrides: _Optional[str] = ...) -> None: ...

class ErasureRequested(_message.Message):
    __slots__ = ("request_id", "execution_ids", "total", "filters", "descendants", "reason", "by", "decided_at")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_IDS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    FILTERS_FIELD_NUMBER: _ClassVar[int]
    DESCENDANTS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    execution_ids: _containers.RepeatedScalarFieldContainer[str]
    total: int
    filters: _containers.RepeatedScalarFieldContainer[str]
    descendants: bool
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    def __init__(self, request_id: _Optional[str] = ..., execution_ids: _Optional[_Iterable[str]] = ..., total: _Optional[int] = ..., filters: _Optional[_Iterable[str]] = ..., descendants: _Optional[bool] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ErasureSkipped(_message.Message):
    __slots__ = ("request_id", "execution_id", "obstacle", "detail", "decided_at")
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    execution_id: str
    obstacle: str
    detail: str
    decided_at: _timestamp_pb2.Timestamp
    def __init__(self, request_id: _Optional[str] = ..., execution_id: _Optional[str] = ..., obstacle: _Optional[str] = ..., detail: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ErasureConfirmed(_message.Message):
    __slots__ = ("request_id", "erased", "places", "completed_at", "decided_at")
    class PlacesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _timestamp_pb2.Timestamp
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    ERASED_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_AT_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    request_id: str
    erased: int
    places: _containers.MessageMap[str, _timestamp_pb2.Timestamp]
    completed_at: _timestamp_pb2.Timestamp
    decided_at: _timestamp_pb2.Timestamp
    def __init__(self, request_id: _Optional[str] = ..., erased: _Optional[int] = ..., places: _Optional[_Mapping[str, _timestamp_pb2.Timestamp]] = ..., completed_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class TombstoneDropped(_message.Message):
    __slots__ = ("execution_id", "through", "reason", "by", "decided_at")
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    BY_FIELD_NUMBER: _ClassVar[int]
    DECIDED_AT_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    through: int
    reason: str
    by: str
    decided_at: _timestamp_pb2.Timestamp
    def __init__(self, execution_id: _Optional[str] = ..., through: _Optional[int] = ..., reason: _Optional[str] = ..., by: _Optional[str] = ..., decided_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class DecisionStored(_message.Message):
    __slots__ = ("commit", "archive_position")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    ARCHIVE_POSITION_FIELD_NUMBER: _ClassVar[int]
    commit: int
    archive_position: int
    def __init__(self, commit: _Optional[int] = ..., archive_position: _Optional[int] = ...) -> None: ...

class RemovalsChecked(_message.Message):
    __slots__ = ("execution_ids", "remaining", "checked_at")
    class RemainingEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    EXECUTION_IDS_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    CHECKED_AT_FIELD_NUMBER: _ClassVar[int]
    execution_ids: _containers.RepeatedScalarFieldContainer[str]
    remaining: _containers.ScalarMap[str, str]
    checked_at: _timestamp_pb2.Timestamp
    def __init__(self, execution_ids: _Optional[_Iterable[str]] = ..., remaining: _Optional[_Mapping[str, str]] = ..., checked_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class ErasureCompleted(_message.Message):
    __slots__ = ("execution_id", "cause", "through", "last_sequence", "completed_at", "places")
    class PlacesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _timestamp_pb2.Timestamp
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...
    EXECUTION_ID_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    THROUGH_FIELD_NUMBER: _ClassVar[int]
    LAST_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    COMPLETED_AT_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    execution_id: str
    cause: str
    through: int
    last_sequence: int
    completed_at: _timestamp_pb2.Timestamp
    places: _containers.MessageMap[str, _timestamp_pb2.Timestamp]
    def __init__(self, execution_id: _Optional[str] = ..., cause: _Optional[str] = ..., through: _Optional[int] = ..., last_sequence: _Optional[int] = ..., completed_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., places: _Optional[_Mapping[str, _timestamp_pb2.Timestamp]] = ...) -> None: ...

class SealRequested(_message.Message):
    __slots__ = ("requested_at",)
    REQUESTED_AT_FIELD_NUMBER: _ClassVar[int]
    requested_at: _timestamp_pb2.Timestamp
    def __init__(self, requested_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...

class QuarantineCleansed(_message.Message):
    __slots__ = ("key", "line_count", "size_bytes")
    KEY_FIELD_NUMBER: _ClassVar[int]
    LINE_COUNT_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    key: str
    line_count: int
    size_bytes: int
    def __init__(self, key: _Optional[str] = ..., line_count: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class CopyRewritten(_message.Message):
    __slots__ = ("replica", "part", "output")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    replica: str
    part: str
    output: Part
    def __init__(self, replica: _Optional[str] = ..., part: _Optional[str] = ..., output: _Optional[_Union[Part, _Mapping]] = ...) -> None: ...

class Decision(_message.Message):
    __slots__ = ("floor_advanced", "part_pruned", "parts_compacted", "part_evicted", "part_set_aside", "hold_placed", "hold_released", "execution_expired", "execution_erased", "tombstone_dropped", "erasure_requested", "erasure_skipped", "erasure_confirmed")
    FLOOR_ADVANCED_FIELD_NUMBER: _ClassVar[int]
    PART_PRUNED_FIELD_NUMBER: _ClassVar[int]
    PARTS_COMPACTED_FIELD_NUMBER: _ClassVar[int]
    PART_EVICTED_FIELD_NUMBER: _ClassVar[int]
    PART_SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    HOLD_PLACED_FIELD_NUMBER: _ClassVar[int]
    HOLD_RELEASED_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_EXPIRED_FIELD_NUMBER: _ClassVar[int]
    EXECUTION_ERASED_FIELD_NUMBER: _ClassVar[int]
    TOMBSTONE_DROPPED_FIELD_NUMBER: _ClassVar[int]
    ERASURE_REQUESTED_FIELD_NUMBER: _ClassVar[int]
    ERASURE_SKIPPED_FIELD_NUMBER: _ClassVar[int]
    ERASURE_CONFIRMED_FIELD_NUMBER: _ClassVar[int]
    floor_advanced: FloorAdvanced
    part_pruned: PartPruned
    parts_compacted: PartsCompacted
    part_evicted: PartEvicted
    part_set_aside: PartSetAside
    hold_placed: HoldPlaced
    hold_released: HoldReleased
    execution_expired: ExecutionExpired
    execution_erased: ExecutionErased
    tombstone_dropped: TombstoneDropped
    erasure_requested: ErasureRequested
    erasure_skipped: ErasureSkipped
    erasure_confirmed: ErasureConfirmed
    def __init__(self, floor_advanced: _Optional[_Union[FloorAdvanced, _Mapping]] = ..., part_pruned: _Optional[_Union[PartPruned, _Mapping]] = ..., parts_compacted: _Optional[_Union[PartsCompacted, _Mapping]] = ..., part_evicted: _Optional[_Union[PartEvicted, _Mapping]] = ..., part_set_aside: _Optional[_Union[PartSetAside, _Mapping]] = ..., hold_placed: _Optional[_Union[HoldPlaced, _Mapping]] = ..., hold_released: _Optional[_Union[HoldReleased, _Mapping]] = ..., execution_expired: _Optional[_Union[ExecutionExpired, _Mapping]] = ..., execution_erased: _Optional[_Union[ExecutionErased, _Mapping]] = ..., tombstone_dropped: _Optional[_Union[TombstoneDropped, _Mapping]] = ..., erasure_requested: _Optional[_Union[ErasureRequested, _Mapping]] = ..., erasure_skipped: _Optional[_Union[ErasureSkipped, _Mapping]] = ..., erasure_confirmed: _Optional[_Union[ErasureConfirmed, _Mapping]] = ...) -> None: ...

class Commit(_message.Message):
    __slots__ = ("follows", "decisions", "topic", "audit_key")
    FOLLOWS_FIELD_NUMBER: _ClassVar[int]
    DECISIONS_FIELD_NUMBER: _ClassVar[int]
    TOPIC_FIELD_NUMBER: _ClassVar[int]
    AUDIT_KEY_FIELD_NUMBER: _ClassVar[int]
    follows: int
    decisions: _containers.RepeatedCompositeFieldContainer[Decision]
    topic: str
    audit_key: str
    def __init__(self, follows: _Optional[int] = ..., decisions: _Optional[_Iterable[_Union[Decision, _Mapping]]] = ..., topic: _Optional[str] = ..., audit_key: _Optional[str] = ...) -> None: ...

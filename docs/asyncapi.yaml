# `make proto` writes this from facts.proto.
asyncapi: 3.0.0
info:
  title: Ebbtide lifecycle facts
  version: v1
  description: The JetStream stream `{log}-lifecycle` keeps them. Any fact may arrive twice.
defaultContentType: application/json
servers:
  local:
    host: 127.0.0.1:8422
    protocol: nats
    description: '`ebbtide up`'
channels:
  PartSealed:
    address: '{log}.lifecycle.PartSealed.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartSealed:
        $ref: '#/components/messages/PartSealed'
  EventsQuarantined:
    address: '{log}.lifecycle.EventsQuarantined.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      EventsQuarantined:
        $ref: '#/components/messages/EventsQuarantined'
  ReplicasChanged:
    address: '{log}.lifecycle.ReplicasChanged.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ReplicasChanged:
        $ref: '#/components/messages/ReplicasChanged'
  PartReplicated:
    address: '{log}.lifecycle.PartReplicated.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartReplicated:
        $ref: '#/components/messages/PartReplicated'
  CopiesDropped:
    address: '{log}.lifecycle.CopiesDropped.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      CopiesDropped:
        $ref: '#/components/messages/CopiesDropped'
  TailTrimmed:
    address: '{log}.lifecycle.TailTrimmed.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      TailTrimmed:
        $ref: '#/components/messages/TailTrimmed'
  ArchiveStarted:
    address: '{log}.lifecycle.ArchiveStarted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ArchiveStarted:
        $ref: '#/components/messages/ArchiveStarted'
  ArchiveRequested:
    address: '{log}.lifecycle.ArchiveRequested.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ArchiveRequested:
        $ref: '#/components/messages/ArchiveRequested'
  ExecutionArchived:
    address: '{log}.lifecycle.ExecutionArchived.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ExecutionArchived:
        $ref: '#/components/messages/ExecutionArchived'
  ArchiveSkipped:
    address: '{log}.lifecycle.ArchiveSkipped.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ArchiveSkipped:
        $ref: '#/components/messages/ArchiveSkipped'
  ArchiveFailed:
    address: '{log}.lifecycle.ArchiveFailed.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ArchiveFailed:
        $ref: '#/components/messages/ArchiveFailed'
  ArchiveDamaged:
    address: '{log}.lifecycle.ArchiveDamaged.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ArchiveDamaged:
        $ref: '#/components/messages/ArchiveDamaged'
  PartRefused:
    address: '{log}.lifecycle.PartRefused.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartRefused:
        $ref: '#/components/messages/PartRefused'
  FloorAdvanced:
    address: '{log}.lifecycle.FloorAdvanced.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      FloorAdvanced:
        $ref: '#/components/messages/FloorAdvanced'
  PartPruned:
    address: '{log}.lifecycle.PartPruned.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartPruned:
        $ref: '#/components/messages/PartPruned'
  PartsCompacted:
    address: '{log}.lifecycle.PartsCompacted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartsCompacted:
        $ref: '#/components/messages/PartsCompacted'
  PartEvicted:
    address: '{log}.lifecycle.PartEvicted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartEvicted:
        $ref: '#/components/messages/PartEvicted'
  PartSetAside:
    address: '{log}.lifecycle.PartSetAside.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartSetAside:
        $ref: '#/components/messages/PartSetAside'
  PartsDeleted:
    address: '{log}.lifecycle.PartsDeleted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      PartsDeleted:
        $ref: '#/components/messages/PartsDeleted'
  ViewsSnapshotted:
    address: '{log}.lifecycle.ViewsSnapshotted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ViewsSnapshotted:
        $ref: '#/components/messages/ViewsSnapshotted'
  HoldPlaced:
    address: '{log}.lifecycle.HoldPlaced.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      HoldPlaced:
        $ref: '#/components/messages/HoldPlaced'
  HoldReleased:
    address: '{log}.lifecycle.HoldReleased.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      HoldReleased:
        $ref: '#/components/messages/HoldReleased'
  ExecutionExpired:
    address: '{log}.lifecycle.ExecutionExpired.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ExecutionExpired:
        $ref: '#/components/messages/ExecutionExpired'
  AgeCorrected:
    address: '{log}.lifecycle.AgeCorrected.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      AgeCorrected:
        $ref: '#/components/messages/AgeCorrected'
  ExecutionErased:
    address: '{log}.lifecycle.ExecutionErased.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ExecutionErased:
        $ref: '#/components/messages/ExecutionErased'
  ErasureRequested:
    address: '{log}.lifecycle.ErasureRequested.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ErasureRequested:
        $ref: '#/components/messages/ErasureRequested'
  ErasureSkipped:
    address: '{log}.lifecycle.ErasureSkipped.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ErasureSkipped:
        $ref: '#/components/messages/ErasureSkipped'
  ErasureConfirmed:
    address: '{log}.lifecycle.ErasureConfirmed.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ErasureConfirmed:
        $ref: '#/components/messages/ErasureConfirmed'
  TombstoneDropped:
    address: '{log}.lifecycle.TombstoneDropped.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      TombstoneDropped:
        $ref: '#/components/messages/TombstoneDropped'
  DecisionStored:
    address: '{log}.lifecycle.DecisionStored.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      DecisionStored:
        $ref: '#/components/messages/DecisionStored'
  RemovalsChecked:
    address: '{log}.lifecycle.RemovalsChecked.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      RemovalsChecked:
        $ref: '#/components/messages/RemovalsChecked'
  ErasureCompleted:
    address: '{log}.lifecycle.ErasureCompleted.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      ErasureCompleted:
        $ref: '#/components/messages/ErasureCompleted'
  SealRequested:
    address: '{log}.lifecycle.SealRequested.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      SealRequested:
        $ref: '#/components/messages/SealRequested'
  QuarantineCleansed:
    address: '{log}.lifecycle.QuarantineCleansed.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      QuarantineCleansed:
        $ref: '#/components/messages/QuarantineCleansed'
  CopyRewritten:
    address: '{log}.lifecycle.CopyRewritten.{shard}'
    parameters:
      log:
        $ref: '#/components/parameters/log'
      shard:
        $ref: '#/components/parameters/shard'
    messages:
      CopyRewritten:
        $ref: '#/components/messages/CopyRewritten'
operations:
  sendPartSealed:
    action: send
    channel:
      $ref: '#/channels/PartSealed'
  sendEventsQuarantined:
    action: send
    channel:
      $ref: '#/channels/EventsQuarantined'
  sendReplicasChanged:
    action: send
    channel:
      $ref: '#/channels/ReplicasChanged'
  sendPartReplicated:
    action: send
    channel:
      $ref: '#/channels/PartReplicated'
  sendCopiesDropped:
    action: send
    channel:
      $ref: '#/channels/CopiesDropped'
  sendTailTrimmed:
    action: send
    channel:
      $ref: '#/channels/TailTrimmed'
  sendArchiveStarted:
    action: send
    channel:
      $ref: '#/channels/ArchiveStarted'
  sendArchiveRequested:
    action: send
    channel:
      $ref: '#/channels/ArchiveRequested'
  sendExecutionArchived:
    action: send
    channel:
      $ref: '#/channels/ExecutionArchived'
  sendArchiveSkipped:
    action: send
    channel:
      $ref: '#/channels/ArchiveSkipped'
  sendArchiveFailed:
    action: send
    channel:
      $ref: '#/channels/ArchiveFailed'
  sendArchiveDamaged:
    action: send
    channel:
      $ref: '#/channels/ArchiveDamaged'
  sendPartRefused:
    action: send
    channel:
      $ref: '#/channels/PartRefused'
  sendFloorAdvanced:
    action: send
    channel:
      $ref: '#/channels/FloorAdvanced'
  sendPartPruned:
    action: send
    channel:
      $ref: '#/channels/PartPruned'
  sendPartsCompacted:
    action: send
    channel:
      $ref: '#/channels/PartsCompacted'
  sendPartEvicted:
    action: send
    channel:
      $ref: '#/channels/PartEvicted'
  sendPartSetAside:
    action: send
    channel:
      $ref: '#/channels/PartSetAside'
  sendPartsDeleted:
    action: send
    channel:
      $ref: '#/channels/PartsDeleted'
  sendViewsSnapshotted:
    action: send
    channel:
      $ref: '#/channels/ViewsSnapshotted'
  sendHoldPlaced:
    action: send
    channel:
      $ref: '#/channels/HoldPlaced'
  sendHoldReleased:
    action: send
    channel:
      $ref: '#/channels/HoldReleased'
  sendExecutionExpired:
    action: send
    channel:
      $ref: '#/channels/ExecutionExpired'
  sendAgeCorrected:
    action: send
    channel:
      $ref: '#/channels/AgeCorrected'
  sendExecutionErased:
    action: send
    channel:
      $ref: '#/channels/ExecutionErased'
  sendErasureRequested:
    action: send
    channel:
      $ref: '#/channels/ErasureRequested'
  sendErasureSkipped:
    action: send
    channel:
      $ref: '#/channels/ErasureSkipped'
  sendErasureConfirmed:
    action: send
    channel:
      $ref: '#/channels/ErasureConfirmed'
  sendTombstoneDropped:
    action: send
    channel:
      $ref: '#/channels/TombstoneDropped'
  sendDecisionStored:
    action: send
    channel:
      $ref: '#/channels/DecisionStored'
  sendRemovalsChecked:
    action: send
    channel:
      $ref: '#/channels/RemovalsChecked'
  sendErasureCompleted:
    action: send
    channel:
      $ref: '#/channels/ErasureCompleted'
  sendSealRequested:
    action: send
    channel:
      $ref: '#/channels/SealRequested'
  sendQuarantineCleansed:
    action: send
    channel:
      $ref: '#/channels/QuarantineCleansed'
  sendCopyRewritten:
    action: send
    channel:
      $ref: '#/channels/CopyRewritten'
components:
  parameters:
    log:
      description: The setting EBBTIDE_LOG.
      default: ebbtide
    shard:
      description: The shard, or 0 for a fact about the whole log.
      default: '0'
  messages:
    PartSealed:
      name: ebbtide.lifecycle.v1.PartSealed
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartSealed'
    EventsQuarantined:
      name: ebbtide.lifecycle.v1.EventsQuarantined
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/EventsQuarantined'
    ReplicasChanged:
      name: ebbtide.lifecycle.v1.ReplicasChanged
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ReplicasChanged'
    PartReplicated:
      name: ebbtide.lifecycle.v1.PartReplicated
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartReplicated'
    CopiesDropped:
      name: ebbtide.lifecycle.v1.CopiesDropped
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/CopiesDropped'
    TailTrimmed:
      name: ebbtide.lifecycle.v1.TailTrimmed
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/TailTrimmed'
    ArchiveStarted:
      name: ebbtide.lifecycle.v1.ArchiveStarted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ArchiveStarted'
    ArchiveRequested:
      name: ebbtide.lifecycle.v1.ArchiveRequested
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ArchiveRequested'
    ExecutionArchived:
      name: ebbtide.lifecycle.v1.ExecutionArchived
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ExecutionArchived'
    ArchiveSkipped:
      name: ebbtide.lifecycle.v1.ArchiveSkipped
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ArchiveSkipped'
    ArchiveFailed:
      name: ebbtide.lifecycle.v1.ArchiveFailed
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ArchiveFailed'
    ArchiveDamaged:
      name: ebbtide.lifecycle.v1.ArchiveDamaged
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ArchiveDamaged'
    PartRefused:
      name: ebbtide.lifecycle.v1.PartRefused
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartRefused'
    FloorAdvanced:
      name: ebbtide.lifecycle.v1.FloorAdvanced
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/FloorAdvanced'
    PartPruned:
      name: ebbtide.lifecycle.v1.PartPruned
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartPruned'
    PartsCompacted:
      name: ebbtide.lifecycle.v1.PartsCompacted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartsCompacted'
    PartEvicted:
      name: ebbtide.lifecycle.v1.PartEvicted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartEvicted'
    PartSetAside:
      name: ebbtide.lifecycle.v1.PartSetAside
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartSetAside'
    PartsDeleted:
      name: ebbtide.lifecycle.v1.PartsDeleted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/PartsDeleted'
    ViewsSnapshotted:
      name: ebbtide.lifecycle.v1.ViewsSnapshotted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ViewsSnapshotted'
    HoldPlaced:
      name: ebbtide.lifecycle.v1.HoldPlaced
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/HoldPlaced'
    HoldReleased:
      name: ebbtide.lifecycle.v1.HoldReleased
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/HoldReleased'
    ExecutionExpired:
      name: ebbtide.lifecycle.v1.ExecutionExpired
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ExecutionExpired'
    AgeCorrected:
      name: ebbtide.lifecycle.v1.AgeCorrected
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/AgeCorrected'
    ExecutionErased:
      name: ebbtide.lifecycle.v1.ExecutionErased
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ExecutionErased'
    ErasureRequested:
      name: ebbtide.lifecycle.v1.ErasureRequested
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ErasureRequested'
    ErasureSkipped:
      name: ebbtide.lifecycle.v1.ErasureSkipped
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ErasureSkipped'
    ErasureConfirmed:
      name: ebbtide.lifecycle.v1.ErasureConfirmed
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ErasureConfirmed'
    TombstoneDropped:
      name: ebbtide.lifecycle.v1.TombstoneDropped
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/TombstoneDropped'
    DecisionStored:
      name: ebbtide.lifecycle.v1.DecisionStored
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/DecisionStored'
    RemovalsChecked:
      name: ebbtide.lifecycle.v1.RemovalsChecked
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/RemovalsChecked'
    ErasureCompleted:
      name: ebbtide.lifecycle.v1.ErasureCompleted
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/ErasureCompleted'
    SealRequested:
      name: ebbtide.lifecycle.v1.SealRequested
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/SealRequested'
    QuarantineCleansed:
      name: ebbtide.lifecycle.v1.QuarantineCleansed
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/QuarantineCleansed'
    CopyRewritten:
      name: ebbtide.lifecycle.v1.CopyRewritten
      headers:
        $ref: '#/components/schemas/CloudEventsHeaders'
      payload:
        $ref: '#/components/schemas/CopyRewritten'
  schemas:
    CloudEventsHeaders:
      type: object
      required:
      - ce-specversion
      - ce-id
      - ce-source
      - ce-type
      - ce-time
      properties:
        ce-specversion:
          type: string
          const: '1.0'
        ce-id:
          type: string
          description: The same each time that a fact arrives.
        ce-source:
          type: string
          description: "`/ebbtide/` and the log's name."
        ce-type:
          type: string
          description: "`ebbtide.lifecycle.v1.` and the fact's name."
        ce-time:
          type: string
          format: date-time
    PartSealed:
      description: A stretch of the tail became an immutable part.
      type: object
      required:
      - trigger
      - sealed_through
      - follows
      properties:
        part:
          $ref: '#/components/schemas/Part'
        trigger:
          type: string
          description: '`bytes`, `records`, `age`, `fact_size`, `request` or `restore`.'
        sealed_through:
          type: string
          pattern: ^[0-9]+$
          description: The last tail message that is now sealed, and when the tail received it.
        sealed_through_time:
          type: string
          format: date-time
        follows:
          type: string
          pattern: ^[0-9]+$
          description: The lifecycle sequence of the shard's previous PartSealed.
    EventsQuarantined:
      description: Lines of one tail message were not events. They are in the hot store under `key`, with their reasons.
      type: object
      required:
      - key
      - line_count
      - first_reason
      - size_bytes
      properties:
        key:
          type: string
        line_count:
          type: integer
          minimum: 0
        first_reason:
          type: string
        size_bytes:
          type: string
          pattern: ^[0-9]+$
    ReplicasChanged:
      description: The replicator's set of replicas changed.
      type: object
      required:
      - replicas
      - archive_off_node
      properties:
        replicas:
          type: array
          items:
            $ref: '#/components/schemas/Replica'
        archive_off_node:
          type: boolean
        changed_at:
          type: string
          format: date-time
    PartReplicated:
      description: A part was copied to a replica and read back.
      type: object
      required:
      - part
      - replica
      - store_id
      properties:
        part:
          type: string
        replica:
          type: string
        store_id:
          type: string
        verified_at:
          type: string
          format: date-time
    CopiesDropped:
      description: A replica no longer holds these parts.
      type: object
      required:
      - replica
      - parts
      - cause
      properties:
        replica:
          type: string
        parts:
          type: array
          items:
            type: string
        cause:
          type: string
          description: '`retired`, `damaged` or `rewritten`.'
        dropped_at:
          type: string
          format: date-time
    TailTrimmed:
      description: Tail messages up to and including `through` were removed.
      type: object
      required:
      - through
      - copies_waived
      properties:
        through:
          type: string
          pattern: ^[0-9]+$
        copies_waived:
          type: boolean
          description: The tail was over half full, so it was trimmed before every replica had its copy.
    ArchiveStarted:
      description: An archiver is about to write these executions, so the archive may hold objects that no fact names.
      type: object
      required:
      - execution_ids
      - by
      properties:
        execution_ids:
          type: array
          items:
            type: string
        started_at:
          type: string
          format: date-time
        by:
          type: string
          description: The archiver. Others leave these executions to it while its lease lasts.
    ArchiveRequested:
      description: These finished executions are due now, whatever their retention window.
      type: object
      required:
      - execution_ids
      - cause
      properties:
        execution_ids:
          type: array
          items:
            type: string
        cause:
          type: string
          description: '`hot_target`: the hot volume is over its target. `retry`: an operator has forgiven their failures.'
        requested_at:
          type: string
          format: date-time
    ExecutionArchived:
      description: The archive holds a verified copy of the execution. It recurs after late events and after healing.
      type: object
      required:
      - execution_id
      - record_count
      - covered_through
      - segments
      - date_references
      - incomplete
      - restored
      - archive_position
      properties:
        execution_id:
          type: string
        summary:
          $ref: '#/components/schemas/ExecutionSummary'
        record_count:
          type: string
          pattern: ^[0-9]+$
        covered_through:
          type: string
          pattern: ^[0-9]+$
        segments:
          type: array
          items:
            $ref: '#/components/schemas/Segment'
        date_references:
          type: array
          items:
            type: string
        archived_at:
          type: string
          format: date-time
        incomplete:
          type: boolean
          description: Some of its records were in a part that was set aside.
        restored:
          type: boolean
          description: 'Announced by a restore: the hot tier may hold none of its records.'
        archive_position:
          type: string
          pattern: ^[0-9]+$
          description: The archive had noted this lifecycle sequence by then; one that has not is older, or another. 0 if unknown.
        packed:
          allOf:
          - $ref: '#/components/schemas/Packed'
          description: 'Set if it lies in packs, wholly or in part. `segments` is then empty: there is no object to read by itself.'
    ArchiveSkipped:
      description: A due execution had no hot records left to copy.
      type: object
      required:
      - execution_id
      - through
      properties:
        execution_id:
          type: string
        through:
          type: string
          pattern: ^[0-9]+$
    ArchiveFailed:
      type: object
      required:
      - execution_id
      - stage
      - error
      - key
      - attempt
      - parked
      properties:
        execution_id:
          type: string
        stage:
          type: string
          description: '`read`, `write`, `verify`, `manifest`, `index` or `heal`.'
        error:
          type: string
        key:
          type: string
        attempt:
          type: integer
          minimum: 0
        failed_at:
          type: string
          format: date-time
        retry_at:
          type: string
          format: date-time
        parked:
          type: boolean
          description: It has failed for a day, and waits for `ebbtide retry-failed` or for an archiver to start.
    ArchiveDamaged:
      description: An archive copy failed the gate, or a verification.
      type: object
      required:
      - execution_id
      - reason
      - detail
      properties:
        execution_id:
          type: string
        reason:
          type: string
          description: '`not_durable`, `unindexed` or `cold_storage`.'
        detail:
          type: string
        found_at:
          type: string
          format: date-time
    PartRefused:
      description: The gate's verdict on a part changed. An empty reason withdraws the refusal.
      type: object
      required:
      - part
      - reason
      - detail
      properties:
        part:
          type: string
        reason:
          type: string
        detail:
          type: string
        refused_at:
          type: string
          format: date-time
    FloorAdvanced:
      description: Everything below this sequence has passed the gate.
      type: object
      required:
      - sequence
      properties:
        sequence:
          type: string
          pattern: ^[0-9]+$
    PartPruned:
      description: A part passed the gate. Its file goes after the grace.
      type: object
      required:
      - part
      - size_bytes
      - record_count
      properties:
        part:
          type: string
        size_bytes:
          type: string
          pattern: ^[0-9]+$
        record_count:
          type: string
          pattern: ^[0-9]+$
    PartsCompacted:
      description: The records of `inputs` that are still needed are now in `output`. The rest passed the gate.
      type: object
      required:
      - inputs
      - input_bytes
      - dropped_records
      properties:
        inputs:
          type: array
          items:
            type: string
        output:
          $ref: '#/components/schemas/Part'
        input_bytes:
          type: string
          pattern: ^[0-9]+$
        dropped_records:
          type: string
          pattern: ^[0-9]+$
    PartEvicted:
      description: A live part is now read from an off-node replica. Its hot file goes after the grace.
      type: object
      required:
      - part
      - replica
      - size_bytes
      properties:
        part:
          type: string
        replica:
          type: string
        size_bytes:
          type: string
          pattern: ^[0-9]+$
    PartSetAside:
      description: An operator gave up on a part that has no good copy.
      type: object
      required:
      - part
      - reason
      - by
      properties:
        part:
          type: string
        reason:
          type: string
        by:
          type: string
    PartsDeleted:
      description: The hot store was seen to be free of these files.
      type: object
      required:
      - parts
      properties:
        parts:
          type: array
          items:
            type: string
    ViewsSnapshotted:
      description: A snapshot of the views, through the fact at `position`, was written and read back.
      type: object
      required:
      - position
      - key
      properties:
        position:
          type: string
          pattern: ^[0-9]+$
        key:
          type: string
    HoldPlaced:
      description: One of `execution_id`, `workflow_pattern` and `label` is set. That and `name` tell one hold from another.
      type: object
      required:
      - execution_id
      - workflow_pattern
      - reason
      - by
      - name
      - label
      - only_workflows
      - descendants
      properties:
        execution_id:
          type: string
        workflow_pattern:
          type: string
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
        name:
          type: string
        label:
          type: string
          description: As `key:value`.
        only_workflows:
          type: string
          description: With `label`, a pattern that the workflow must match too.
        started_from:
          type: string
          format: date-time
          description: Only executions that started between these, both included.
        started_to:
          type: string
          format: date-time
        descendants:
          type: boolean
          description: It also covers their children, by `parent_id`, and theirs.
    HoldReleased:
      description: One hold ended. Others on the same executions still stand.
      type: object
      required:
      - execution_id
      - workflow_pattern
      - reason
      - by
      - name
      - label
      properties:
        execution_id:
          type: string
        workflow_pattern:
          type: string
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
        name:
          type: string
        label:
          type: string
    ExecutionExpired:
      description: The policy removed an execution's records through a sequence. Later events begin a new history.
      type: object
      required:
      - execution_id
      - through
      - workflow
      - rule
      - policy_digest
      - reason
      - by
      - kind
      - status
      properties:
        execution_id:
          type: string
        through:
          type: string
          pattern: ^[0-9]+$
        workflow:
          type: string
        rule:
          type: string
        policy_digest:
          type: string
          description: SHA-256 of the policy file.
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
        kind:
          type: string
          description: With `workflow`, what the rule matched. Empty in the facts of release 0.1.0.
        status:
          type: string
    AgeCorrected:
      description: An execution was kept, because its archived records show it to be younger than the views had it.
      type: object
      required:
      - execution_id
      - through
      properties:
        execution_id:
          type: string
        through:
          type: string
          pattern: ^[0-9]+$
          description: The records were read through this sequence.
        ages_from:
          type: string
          format: date-time
    ExecutionErased:
      description: An operator removed an execution, and whatever is ever sent under its id.
      type: object
      required:
      - execution_id
      - pointed_to_by
      - reason
      - by
      - request_id
      - overrides
      properties:
        execution_id:
          type: string
        pointed_to_by:
          type: array
          items:
            type: string
          description: Up to 1,000 executions that name it as their parent or in their refs.
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
        request_id:
          type: string
          description: Empty if it was erased by itself.
        overrides:
          type: string
          description: The rule's `keep_at_least` that this cut short, in words. Empty if there was none.
    ErasureRequested:
      description: An operator asked for executions to be erased. A long request comes in pieces, and is carried out once all have come.
      type: object
      required:
      - request_id
      - execution_ids
      - total
      - filters
      - descendants
      - reason
      - by
      properties:
        request_id:
          type: string
        execution_ids:
          type: array
          items:
            type: string
        total:
          type: integer
          minimum: 0
          description: How many all its pieces name, with those that are skipped from the start.
        filters:
          type: array
          items:
            type: string
          description: What chose them, each as `name=value`. A label's value is a keyed digest. Empty if they were given by id.
        descendants:
          type: boolean
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
    ErasureSkipped:
      description: A request did not erase one of its executions.
      type: object
      required:
      - request_id
      - execution_id
      - obstacle
      - detail
      properties:
        request_id:
          type: string
        execution_id:
          type: string
        obstacle:
          type: string
          description: '`held`, `forbidden`, `unknown` or `already_erased`.'
        detail:
          type: string
        decided_at:
          type: string
          format: date-time
    ErasureConfirmed:
      description: Every store is free of all that a request erased. It recurs as ErasureCompleted does.
      type: object
      required:
      - request_id
      - erased
      - places
      properties:
        request_id:
          type: string
        erased:
          type: integer
          minimum: 0
        places:
          type: object
          additionalProperties:
            type: string
            format: date-time
          description: When each place was last found free of them. Empty if release 0.1.0 completed the erasure.
        completed_at:
          type: string
          format: date-time
        decided_at:
          type: string
          format: date-time
    TombstoneDropped:
      description: An expired execution is now simply unknown.
      type: object
      required:
      - execution_id
      - through
      - reason
      - by
      properties:
        execution_id:
          type: string
        through:
          type: string
          pattern: ^[0-9]+$
        reason:
          type: string
        by:
          type: string
        decided_at:
          type: string
          format: date-time
    DecisionStored:
      description: The audit entry of the commit with this lifecycle sequence is in the archive.
      type: object
      required:
      - commit
      - archive_position
      properties:
        commit:
          type: string
          pattern: ^[0-9]+$
        archive_position:
          type: string
          pattern: ^[0-9]+$
          description: As in ExecutionArchived.
    RemovalsChecked:
      description: What is left of these removed executions.
      type: object
      required:
      - execution_ids
      - remaining
      properties:
        execution_ids:
          type: array
          items:
            type: string
        remaining:
          type: object
          additionalProperties:
            type: string
          description: For each place that is not free of them, why. Empty when a later look found nothing.
        checked_at:
          type: string
          format: date-time
    ErasureCompleted:
      description: Tail, parts, replicas, quarantine and archive are confirmed free of an erased or expired execution. It recurs if more of its events arrive, once those have gone too.
      type: object
      required:
      - execution_id
      - cause
      - through
      - last_sequence
      - places
      properties:
        execution_id:
          type: string
        cause:
          type: string
          description: '`erased` or `expired`.'
        through:
          type: string
          pattern: ^[0-9]+$
        last_sequence:
          type: string
          pattern: ^[0-9]+$
          description: The highest of its sequences that was sealed.
        completed_at:
          type: string
          format: date-time
        places:
          type: object
          additionalProperties:
            type: string
            format: date-time
          description: For an erasure, when each place was found free of it.
    SealRequested:
      description: A removal waits for the tail to be sealed.
      type: object
      required: []
      properties:
        requested_at:
          type: string
          format: date-time
    QuarantineCleansed:
      description: Lines that were erased, replayed or dropped were taken out of a quarantine file, which has this much left.
      type: object
      required:
      - key
      - line_count
      - size_bytes
      properties:
        key:
          type: string
        line_count:
          type: integer
          minimum: 0
        size_bytes:
          type: string
          pattern: ^[0-9]+$
    CopyRewritten:
      description: A replica's copy of a retired part was written again, without the removed executions.
      type: object
      required:
      - replica
      - part
      properties:
        replica:
          type: string
        part:
          type: string
        output:
          $ref: '#/components/schemas/Part'
    Part:
      type: object
      required:
      - name
      - size_bytes
      - sha256
      - record_count
      - tail_ranges
      - executions
      properties:
        name:
          type: string
        size_bytes:
          type: string
          pattern: ^[0-9]+$
        sha256:
          type: string
        record_count:
          type: string
          pattern: ^[0-9]+$
        tail_ranges:
          type: array
          items:
            $ref: '#/components/schemas/TailRange'
        oldest_received_at:
          type: string
          format: date-time
        executions:
          type: array
          items:
            $ref: '#/components/schemas/Extent'
    Replica:
      type: object
      required:
      - name
      - store_id
      - domain
      - off_node
      properties:
        name:
          type: string
        store_id:
          type: string
          description: "From the store's marker: a replica that was wiped has a new one. Empty until it is first opened."
        domain:
          type: string
        off_node:
          type: boolean
    ExecutionSummary:
      description: What a stretch of an execution's events says about it.
      type: object
      required:
      - status
      - labels
      - refs
      - endings
      properties:
        status:
          type: string
          description: '`running` unless the stretch holds an event with an outcome, and no later start.'
        workflow:
          type: string
        kind:
          type: string
        parent_id:
          type: string
        labels:
          type: object
          additionalProperties:
            type: string
        refs:
          type: array
          items:
            type: string
        started_at:
          type: string
          format: date-time
        last_received_at:
          type: string
          format: date-time
        endings:
          type: array
          items:
            $ref: '#/components/schemas/Ending'
          description: 'Ordered by time: the last one holds.'
        last_start:
          type: string
          format: date-time
          description: The time of the latest `START` event. If that is after the last ending, it is running again.
    Segment:
      type: object
      required:
      - data_key
      - data_sha256
      - record_count
      - min_sequence
      - max_sequence
      - size_bytes
      properties:
        data_key:
          type: string
        data_sha256:
          type: string
        record_count:
          type: string
          pattern: ^[0-9]+$
        min_sequence:
          type: string
          pattern: ^[0-9]+$
        max_sequence:
          type: string
          pattern: ^[0-9]+$
        size_bytes:
          type: string
          pattern: ^[0-9]+$
    Packed:
      type: object
      required:
      - pack
      - size_bytes
      - min_sequence
      - sequence_sum
      properties:
        pack:
          type: string
          description: The name of the pack that held its latest records then. Packs are merged and replaced.
        size_bytes:
          type: string
          pattern: ^[0-9]+$
          description: Its share of the packs.
        min_sequence:
          type: string
          pattern: ^[0-9]+$
        sequence_sum:
          type: integer
          minimum: 0
          description: The sum of its records' sequences, modulo 2^31, which healing checks. 0 if unknown.
    TailRange:
      description: Tail messages, by their stream sequence, both ends included.
      type: object
      required:
      - first
      - last
      properties:
        first:
          type: string
          pattern: ^[0-9]+$
        last:
          type: string
          pattern: ^[0-9]+$
    Extent:
      description: The records of one execution in one part.
      type: object
      required:
      - execution_id
      - record_count
      - raw_bytes
      - min_sequence
      - max_sequence
      - dropped_through
      properties:
        execution_id:
          type: string
        record_count:
          type: integer
          minimum: 0
        raw_bytes:
          type: string
          pattern: ^[0-9]+$
        min_sequence:
          type: string
          pattern: ^[0-9]+$
        max_sequence:
          type: string
          pattern: ^[0-9]+$
        summary:
          allOf:
          - $ref: '#/components/schemas/ExecutionSummary'
          description: Absent where the records were announced before, in another part.
        dropped_through:
          type: string
          pattern: ^[0-9]+$
          description: "In a compaction's output: the highest of the execution's sequences that was left out."
    Ending:
      description: An event that has an outcome.
      type: object
      required:
      - outcome
      - sequence
      - fingerprint
      properties:
        outcome:
          type: string
        time:
          type: string
          format: date-time
        received_at:
          type: string
          format: date-time
        sequence:
          type: string
          pattern: ^[0-9]+$
        fingerprint:
          type: string
          description: Equal for an event and its repeats; empty if the event has no id.

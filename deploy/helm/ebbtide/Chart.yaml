apiVersion: v2
name: ebbtide
description: Retention and archival for the event logs of workflow engines
type: application
version: 0.1.0
appVersion: "0.1.0"

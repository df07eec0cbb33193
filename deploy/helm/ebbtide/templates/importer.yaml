{{- with .Values.importer }}
{{- if .enabled }}
{{- if regexMatch "://[^/@]*:[^/@]*@|password=" .source }}
{{- fail "importer.source holds a password: put it in the importer's Secret as PGPASSWORD" }}
{{- end }}
{{- $args := list "import" (required "importer.source is needed" .source) "--follow" }}
{{- $args = concat $args (list "--table" (required "importer.table is needed" .table)) }}
{{- $args = concat $args (list "--cursor-column" (required "importer.cursorColumn is needed" .cursorColumn)) }}
{{- $args = concat $args (list "--checkpoint" "/var/lib/ebbtide/import/checkpoint.json") .arguments }}
{{- $it := dict "root" $ "role" "importer" "serves" true "args" (toStrings $args) }}
{{ include "ebbtide.account" $it }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "ebbtide.name" $it }}
  labels: {{- include "ebbtide.labels" $it | nindent 4 }}
spec:
  {{- /* Two at once would share one checkpoint. */}}
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "ebbtide.labels" $it | nindent 6 }}
  template: {{- include "ebbtide.pod" $it | nindent 4 }}
{{- end }}
{{- end }}

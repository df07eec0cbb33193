{{- $it := dict "root" . "role" "operator" "component" "init" "serves" false "args" (list "init") }}
{{- /* The account is a hook too: before an install, nothing else of the release exists. */}}
{{- $_ := set $it "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "-1") }}
{{ include "ebbtide.account" $it }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-init
  labels: {{- include "ebbtide.labels" $it | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  template: {{- include "ebbtide.pod" $it | nindent 4 }}

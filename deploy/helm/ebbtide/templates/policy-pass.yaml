{{- if .Values.policyPass.enabled }}
{{- $it := dict "root" . "role" "expirer" "component" "policy-pass" "serves" false "args" (list "run" "expirer" "--once") }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ .Release.Name }}-policy-pass
  labels: {{- include "ebbtide.labels" $it | nindent 4 }}
spec:
  schedule: {{ .Values.policyPass.schedule | quote }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template: {{- include "ebbtide.pod" $it | nindent 8 }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $rules := $.Files.Get "alerts.yaml" }}
{{- range $name, $value := omit . "enabled" "kind" }}
{{- $rules = replace (printf "<%s>" $name) (toString $value) $rules }}
{{- end }}
apiVersion: {{ ternary "v1" "monitoring.coreos.com/v1" (eq .kind "ConfigMap") }}
kind: {{ .kind }}
metadata:
  name: shoal-alerts
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ include "shoal.labels" (list $ $.Values.monitoring.labels) }}
{{- if eq .kind "ConfigMap" }}
data:
  shoal.rules.yaml: |
    {{- $rules | nindent 4 }}
{{- else }}
spec:
  {{- $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

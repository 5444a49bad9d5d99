{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shoal
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "shoal.labels" (list . .Values.monitoring.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  namespaceSelector: {matchNames: [{{ quote .Release.Namespace }}, shoal-fleet, shoal-fleet-agent]}
  selector: {matchLabels: {app.kubernetes.io/part-of: shoal}}
  # A metric's own `namespace` is that of a Service or a Workload, not the pod's.
  podMetricsEndpoints: [{port: metrics, honorLabels: true}]
{{- end }}

{{/* A workload's NetworkPolicy, as a further document, if they are on. It takes what shoal.pod takes, and optionally `hook`. */}}
{{- define "shoal.networkPolicy" -}}
{{- $policy := .root.Values.networkPolicy | default dict -}}
{{- if $policy.enabled -}}
{{- $ingress := list -}}
{{- if kindIs "string" .clients -}}
{{- $ingress = list dict -}}
{{- else if .ports -}}
{{- $served := list -}}
{{- range $_, $port := omit .ports "metrics" -}}
{{- $served = append $served (dict "protocol" "TCP" "port" $port) -}}
{{- end -}}
{{- range $_, $port := .udp -}}
{{- $served = append $served (dict "protocol" "UDP" "port" $port) -}}
{{- end -}}
{{- /* A rule with no port, or no peer, would admit all of them. */ -}}
{{- if $served -}}
{{- $ingress = append $ingress (dict "ports" $served) -}}
{{- end -}}
{{- with concat (.clients | default list) ($policy.metricsFrom | default list) -}}
{{- $ingress = append $ingress (dict "from" . "ports" (list (dict "protocol" "TCP" "port" $.ports.metrics))) -}}
{{- end -}}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "shoal.metadata" . | nindent 2 }}
  {{- with .hook }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: {{ .name }}}}
  policyTypes: [Ingress, Egress]
  ingress: {{ toJson $ingress }}
  egress: {{ .values.egress | default (list dict) | toJson }}
{{- end -}}
{{- end -}}

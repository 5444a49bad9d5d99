{{- with .Values.mesh }}
{{- if .enabled }}
{{- $namespace := $.Release.Namespace }}
{{- $secret := .keySecret | default "shoal-mesh" }}
{{- if not .keySecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "shoal.metadata" (dict "root" $ "name" "shoal-mesh") | nindent 2 }}
{{- /* A collector fills it, so that every render is the same. A key that Helm wrote must be written again, or Helm removes it. */}}
{{- $found := lookup "v1" "Secret" $namespace "shoal-mesh" }}
{{- if and (dig "data" "key" "" $found) (not (dig "metadata" "annotations" "shoal.dev/generated-key" "" $found)) }}
data:
  key: {{ $found.data.key }}
{{- end }}
---
{{- end }}
{{- /* With `items`, the kubelet starts an agent only once the key is there. */}}
{{- $secrets := dict "mesh" (dict "secretName" $secret "items" (list (dict "key" "key" "path" "key"))) }}
{{- $agent := dict "root" $ "name" "shoal-mesh-agent" "values" .agent "secrets" $secrets "clients" "anyone" "ports" (dict "metrics" 8080) "ready" "/ready" "alive" "/alwayshappy" }}
{{- $_ := set $agent "args" (list "mesh" "agent" "--listen" (include "shoal.listen" (list $ 8080)) "--membership" .membership
  "--selector" "app.kubernetes.io/name=shoal-mesh-agent" "--key-file" "/etc/shoal/mesh/key"
  "--collector" (printf "http://shoal-mesh-collector.%s.svc:8090" $namespace)) }}
{{- $env := list (dict "name" "KUBENURSE_SERVICE_URL" "value" (printf "http://shoal-mesh-agent.%s.svc:8080" $namespace)) }}
{{- range $name, $field := dict "POD_IPS" "status.podIPs" "HOST_IP" "status.hostIP" }}
{{- $env = append $env (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $field))) }}
{{- end }}
{{- with .ingress }}
{{- if .host }}
{{- $env = append $env (dict "name" "KUBENURSE_INGRESS_URL" "value" (printf "%s://%s" (ternary "https" "http" (or .tls (not (empty .tlsSecret)))) .host)) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "shoal.metadata" $agent | nindent 2 }}
  annotations: {{ .annotations | default dict | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if or .tls .tlsSecret }}
  tls: [{hosts: [{{ quote .host }}]{{ with .tlsSecret }}, secretName: {{ quote . }}{{ end }}}]
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        # The agent's other routes name Nodes and their addresses.
        paths: [{path: /alwayshappy, pathType: Exact, backend: {service: {name: shoal-mesh-agent, port: {name: http}}}}]
---
{{- end }}
{{- end }}
{{- $_ = set $agent "env" $env }}
{{- $_ = set $agent "udp" (dict "udp" 8080) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "shoal.metadata" $agent | nindent 2 }}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: shoal-mesh-agent}}
  # The agents of cordoned nodes are not ready, and would hold up a rollout that allowed only one.
  updateStrategy: {{ .agent.updateStrategy | default (dict "rollingUpdate" (dict "maxUnavailable" "10%")) | toJson }}
  template:
    {{- include "shoal.pod" $agent | nindent 4 }}
{{- include "shoal.networkPolicy" $agent }}
---
{{ include "shoal.service" (dict "root" $ "name" "shoal-mesh-agent" "ports" (list (dict "name" "http" "port" 8080))) }}
---
{{- $args := list "mesh" "collector" "--listen" (include "shoal.listen" (list $ 8090)) "--key-file" "/etc/shoal/mesh/key"
  "--daemonset" (printf "%s/shoal-mesh-agent" $namespace) }}
{{- if not .keySecret }}
{{- $args = concat $args (list "--key-secret" (printf "%s/shoal-mesh" $namespace)) }}
{{- end }}
{{- with .rackLabel }}
{{- $args = concat $args (list "--rack-label" .) }}
{{- end }}
{{ include "shoal.deployment" (dict "root" $ "name" "shoal-mesh-collector" "values" .collector "args" $args "secrets" (dict "mesh" $secret) "ports" (dict "metrics" 8090)
  "clients" (list (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "shoal-mesh-agent"))))) }}
---
# Headless, so that each agent reports to every collector.
{{ include "shoal.service" (dict "root" $ "name" "shoal-mesh-collector" "service" (dict "clusterIP" "None") "ports" (list (dict "name" "http" "port" 8090))) }}
{{- end }}
{{- end }}

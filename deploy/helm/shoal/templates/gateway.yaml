{{- with .Values.gateway }}
{{- if .enabled }}
{{- $clusters := list }}
{{- $contexts := list }}
{{- range .clusters }}
{{- $cluster := dict "server" .server }}
{{- with .certificateAuthority }}
{{- $cluster = set $cluster "certificate-authority-data" (b64enc .) }}
{{- end }}
{{- $clusters = append $clusters (dict "name" .name "cluster" $cluster) }}
{{- $contexts = append $contexts (dict "name" .name "context" (dict "cluster" .name)) }}
{{- else }}
{{- fail "set gateway.clusters" }}
{{- end }}
{{- $kubeconfig := dict "apiVersion" "v1" "kind" "Config" "clusters" $clusters "contexts" $contexts | toYaml }}
{{- $args := list "gateway" "--home" (required "set gateway.home to one of gateway.clusters" .home) "--kubeconfig" "/etc/shoal/clusters/kubeconfig"
  "--map-object" (printf "%s/shoal-gateway-map" $.Release.Namespace)
  "--tls-cert" "/etc/shoal/tls/tls.crt" "--tls-key" "/etc/shoal/tls/tls.key"
  "--listen" (include "shoal.listen" (list $ 8443)) "--metrics-listen" (include "shoal.listen" (list $ 8080)) }}
{{- range .routes }}
{{- $args = concat $args (list "--route" .) }}
{{- end }}
{{ include "shoal.account" (list $ "shoal-gateway") }}
---
{{ include "shoal.grant" (list $ "shoal-gateway" "shoal-gateway" $.Release.Namespace) }}
rules:
  # Moved namespaces are recorded here. The gateway makes it, so that no upgrade, rollback or reinstall undoes a move.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [shoal-gateway-map], verbs: [get, list, watch, create, patch]}
  # Each replica says how far it has followed.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, patch, delete]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "shoal.metadata" (dict "root" $ "name" "shoal-gateway") | nindent 2 }}
data:
  kubeconfig: {{ toJson $kubeconfig }}
---
{{ include "shoal.deployment" (dict "root" $ "name" "shoal-gateway" "values" . "args" $args "ready" "/healthz" "drain" true
  "ports" (dict "https" 8443 "metrics" 8080) "annotations" (dict "shoal.dev/clusters" (sha256sum $kubeconfig))
  "configMaps" (dict "clusters" "shoal-gateway") "secrets" (dict "tls" (required "set gateway.tlsSecret" .tlsSecret))) }}
---
{{ include "shoal.service" (dict "root" $ "name" "shoal-gateway" "service" .service "ports" (list (dict "name" "https" "port" 443 "targetPort" "https"))) }}
{{- end }}
{{- end }}

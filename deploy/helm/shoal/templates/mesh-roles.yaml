{{- if .Values.mesh.enabled }}
{{ include "shoal.account" (list . "shoal-mesh-agent") }}
---
{{ include "shoal.grant" (list . "shoal-mesh-agent" "shoal-mesh-agent" .Release.Namespace) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: {{ ternary "[list]" "[list, watch]" (eq .Values.mesh.membership "gossip") }}}
---
{{ include "shoal.account" (list . "shoal-mesh-collector") }}
---
{{ include "shoal.grant" (list . "shoal-mesh-collector" "shoal-mesh-collector" "") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [shoal.dev], resources: [topologies], verbs: [list, watch, create]}
  - {apiGroups: [shoal.dev], resources: [topologies/status], resourceNames: [cluster], verbs: [update]}
---
{{ include "shoal.grant" (list . "shoal-mesh-collector" "shoal-mesh-collector-daemonset" .Release.Namespace) }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [shoal-mesh-agent], verbs: [list, watch]}
{{- if not .Values.mesh.keySecret }}
---
{{ include "shoal.grant" (list . "shoal-mesh-collector" "shoal-mesh-collector-key" .Release.Namespace) }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [shoal-mesh], verbs: [get, patch]}
{{- end }}
---
# Events about Nodes and the Topology, which have no namespace, go into `default`.
{{ include "shoal.grant" (list . "shoal-mesh-collector" "shoal-mesh-collector" "default") }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{/* Each takes a list: the chart, an account's name, and then as given. */}}

{{- define "shoal.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shoal.metadata" (dict "root" (index . 0) "name" (index . 1)) | nindent 2 }}
  annotations: {{ (index . 0).Values.serviceAccountAnnotations | default dict | toJson }}
{{- end -}}

{{/* Then a role's name, and its namespace, or "" for a ClusterRole. The role's rules are to follow. */}}
{{- define "shoal.grant" -}}
{{- $root := index . 0 -}}
{{- $metadata := dict "name" (index . 2) "labels" (include "shoal.labels" (list $root dict) | fromJson) -}}
{{- $kind := "ClusterRole" -}}
{{- with index . 3 -}}
{{- $metadata = set $metadata "namespace" . -}}
{{- $kind = "Role" -}}
{{- end -}}
{{- with slice . 4 -}}
{{- $metadata = set $metadata "annotations" (first .) -}}
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects: [{kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ quote $root.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
{{- end -}}

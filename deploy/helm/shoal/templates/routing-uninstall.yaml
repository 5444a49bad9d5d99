{{- with .Values.routing.controller }}
{{- $namespace := $.Release.Namespace }}
{{- $args := list "route" "uninstall" "--namespace" $namespace }}
{{- $when := "" }}
{{- if and .enabled .apply }}
{{- $when = "post-delete" }}
{{- else }}
{{- $args = concat $args (list "--if-applied") (ternary (list "--keep-reporting") list .enabled) }}
{{- /* The replicas make this Secret and the Job removes it last, so an upgrade whose Job failed tries again. */}}
{{- if lookup "v1" "Secret" $namespace "shoal.shoal-routing.webhook" }}
{{- /* A webhook that this release did not install is of a controller that runs without the chart. */}}
{{- $webhook := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" (printf "shoal-routing.%s.shoal.dev" $namespace) }}
{{- if or (not $webhook) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $webhook) $.Release.Name) }}
{{- $_ := required "set image.repository: a Job must take back routing's hints" $.Values.image.repository }}
{{- $when = "post-install,post-upgrade,post-rollback,post-delete" }}
{{- end }}
{{- /*
A rollback runs the hooks of the revision that it returns to, so this one must be ready for a later one that applies.
Only a real cluster lists kinds. That keeps the Job out of `helm template`, whose output may be applied as it is.
*/}}
{{- else if and $.Values.image.repository ($.Capabilities.APIVersions.Has "batch/v1/Job") }}
{{- $when = "post-rollback" }}
{{- end }}
{{- end }}
{{- if $when }}
{{- $name := "shoal-routing-uninstall" }}
{{- $hook := dict "helm.sh/hook" $when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
# Takes back the hints and modes. All of this exists only while the hook runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "shoal.metadata" (dict "root" $ "name" $name) | nindent 2 }}
  annotations: {{ merge dict $hook ($.Values.serviceAccountAnnotations | default dict) | toJson }}
---
{{ include "shoal.grant" (list $ $name $name "" $hook) }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [get, list, patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [events], verbs: [list, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list]}
---
{{ include "shoal.grant" (list $ $name $name $namespace $hook) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [shoal.shoal-routing.webhook], verbs: [delete]}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "shoal.metadata" (dict "root" $ "name" $name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  # It fails while a replica would put its work back, and is then tried again.
  backoffLimit: 6
  template:
    {{- include "shoal.pod" (dict "root" $ "name" $name "values" (omit . "args" "hostNetwork") "args" $args "restart" "Never") | nindent 4 }}
{{- include "shoal.networkPolicy" (dict "root" $ "name" $name "values" . "hook" $hook) }}
{{- end }}
{{- end }}

{{/*
What all workloads share. Each template takes one dict:
  root, name, namespace, values   the chart, the workload's name and place, and its own values
  args                            what follows `shoal`
  ports, udp                      TCP and UDP ports by name; probes and scrapes use the one called metrics
  ready, alive                    the probes' paths
  account                         default: name. "none" mounts no token
  labels, env, secrets, configMaps   optional; the last two map a directory under /etc/shoal to an object's name, or to a volume's source
  clients                         optional: who may reach the port called metrics, beside networkPolicy.metricsFrom; "anyone" opens every port
*/}}

{{- define "shoal.listen" -}}
{{- $host := (index . 0).Values.listenHost -}}
{{- printf (ternary "[%s]:%v" "%s:%v" (contains ":" $host)) $host (index . 1) -}}
{{- end -}}

{{/* The labels of any object. Takes a list: the chart, and the object's own labels, which win. */}}
{{- define "shoal.labels" -}}
{{- merge dict (index . 1) ((index . 0).Values.commonLabels | default dict) | toJson -}}
{{- end -}}

{{- define "shoal.metadata" -}}
name: {{ .name }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels: {{ include "shoal.labels" (list .root (dict "app.kubernetes.io/name" .name "app.kubernetes.io/part-of" "shoal")) }}
{{- end -}}

{{/* Takes a list of maps. A later one's keys replace an earlier one's, even with false or 0, which `merge` would skip. */}}
{{- define "shoal.overlay" -}}
{{- $all := dict -}}
{{- range . -}}
{{- range $key, $value := . -}}
{{- $_ := set $all $key $value -}}
{{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{- define "shoal.pod" -}}
{{- $image := .root.Values.image -}}
{{- $mounts := list (dict "name" "tmp" "mountPath" "/tmp") -}}
{{- $volumes := list (dict "name" "tmp" "emptyDir" dict) -}}
{{- range $name, $secret := .secrets -}}
{{- $volumes = append $volumes (dict "name" $name "secret" (ternary $secret (dict "secretName" $secret) (kindIs "map" $secret))) -}}
{{- end -}}
{{- range $name, $map := .configMaps -}}
{{- $volumes = append $volumes (dict "name" $name "configMap" (dict "name" $map)) -}}
{{- end -}}
{{- range rest $volumes -}}
{{- $mounts = append $mounts (dict "name" .name "mountPath" (print "/etc/shoal/" .name) "readOnly" true) -}}
{{- end -}}
{{- $volumes = concat $volumes (.values.volumes | default list) -}}
{{- $mounts = concat $mounts (.values.volumeMounts | default list) -}}
metadata:
  {{- $labels := merge (dict "app.kubernetes.io/name" .name "app.kubernetes.io/part-of" "shoal") (.labels | default dict) (.values.podLabels | default dict) }}
  labels: {{ include "shoal.labels" (list .root $labels) }}
  annotations: {{ merge dict (.annotations | default dict) (.values.podAnnotations | default dict) | toJson }}
spec:
  {{- if eq (.account | default "") "none" }}
  automountServiceAccountToken: false
  {{- else }}
  serviceAccountName: {{ .account | default .name }}
  {{- end }}
  restartPolicy: {{ .restart | default "Always" }}
  # A replica has 25 s to finish its work, and is killed 15 s after that. The kubelet must not come first.
  terminationGracePeriodSeconds: 50
  enableServiceLinks: false
  # The image names the user, since OpenShift refuses a pod that chooses its own.
  {{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
  securityContext: {{ include "shoal.overlay" (list $context .root.Values.podSecurityContext .values.podSecurityContext) }}
  {{- if .values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- with $image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  nodeSelector: {{ merge dict (.values.nodeSelector | default dict) (dict "kubernetes.io/os" "linux") | toJson }}
  {{- $placement := pick .values "tolerations" "affinity" "priorityClassName" "dnsConfig" }}
  {{- if and .spread (not (hasKey (.values.affinity | default dict) "podAntiAffinity")) }}
  {{- /* The scheduler ignores both constraints below on a node that has no zone. */}}
  {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" .name)) }}
  {{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) }}
  {{- $_ := set $placement "affinity" (merge (dict "podAntiAffinity" $apart) (.values.affinity | default dict)) }}
  {{- end }}
  {{- range $key, $value := $placement }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- if and .spread (hasKey .values "topologySpreadConstraints") }}
  {{- $constraints := list }}
  {{- range .values.topologySpreadConstraints }}
  {{- $constraints = append $constraints (include "shoal.overlay" (list (dict "labelSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" $.name))) .) | fromJson) }}
  {{- end }}
  topologySpreadConstraints: {{ toJson $constraints }}
  {{- else if .spread }}
  topologySpreadConstraints:
    {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
    - maxSkew: 1
      topologyKey: {{ . }}
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: {matchLabels: {app.kubernetes.io/name: {{ $.name }}}}
      # Or a rollout would count the pods that it is about to remove, and could leave a zone empty.
      matchLabelKeys: [pod-template-hash]
    {{- end }}
  {{- end }}
  volumes: {{ toJson $volumes }}
  containers:
    - name: shoal
      {{- $version := ternary (print "@" $image.digest) (print ":" ($image.tag | default .root.Chart.AppVersion)) (not (empty $image.digest)) }}
      image: {{ print (required "set image.repository: build the Dockerfile, and push it to your registry" $image.repository) $version | quote }}
      imagePullPolicy: {{ $image.pullPolicy }}
      command: [shoal]
      args: {{ concat .args (.values.args | default list) | toJson }}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        {{- range concat (.env | default list) (.values.env | default list) }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson .values.resources }}
      {{- $context = dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
      securityContext: {{ include "shoal.overlay" (list $context .root.Values.securityContext .values.securityContext) }}
      volumeMounts: {{ toJson $mounts }}
      {{- if .ports }}
      ports:
        {{- range $name, $port := .ports }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
        {{- range $name, $port := .udp }}
        - {name: {{ $name }}, containerPort: {{ $port }}, protocol: UDP}
        {{- end }}
      {{- $alive := dict "path" (.alive | default "/healthz") "port" "metrics" | toJson }}
      startupProbe: {httpGet: {{ $alive }}, timeoutSeconds: 5, periodSeconds: 2, failureThreshold: 60}
      livenessProbe: {httpGet: {{ $alive }}, timeoutSeconds: 5, periodSeconds: 10, failureThreshold: 6}
      readinessProbe: {httpGet: {path: {{ .ready | default "/readyz" }}, port: metrics}, timeoutSeconds: 5, periodSeconds: 5}
      {{- end }}
      {{- if .drain }}
      # A Service goes on sending requests for a moment after a pod has been told to stop.
      lifecycle: {preStop: {sleep: {seconds: 5}}}
      {{- end }}
{{- end -}}

{{- define "shoal.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "shoal.metadata" . | nindent 2 }}
spec:
  replicas: {{ .values.replicas }}
  # A sharded pod that stops before its successor has joined must leave its buckets to pods that will stop too.
  {{- $limits := dict "maxSurge" "25%" "maxUnavailable" 0 }}
  {{- if .values.hostNetwork }}
  {{- /* A spare pod would need a node whose ports are free, and there may be none. */}}
  {{- $limits = dict "maxSurge" 0 "maxUnavailable" 1 }}
  {{- end }}
  strategy: {{ .values.strategy | default (dict "type" "RollingUpdate" "rollingUpdate" $limits) | toJson }}
  selector: {matchLabels: {app.kubernetes.io/name: {{ .name }}}}
  template:
    {{- include "shoal.pod" (merge (dict "spread" true) .) | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "shoal.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/name: {{ .name }}}}
{{- include "shoal.networkPolicy" . }}
{{- end -}}

{{/* Takes root, name, namespace, ports (a list, as in a Service), and optionally service: its annotations, and fields of its spec. */}}
{{- define "shoal.service" -}}
{{- $service := .service | default dict -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "shoal.metadata" . | nindent 2 }}
  annotations: {{ $service.annotations | default dict | toJson }}
spec:
  {{- range $key, $value := omit $service "annotations" }}
  {{- if $value }}
  {{ $key }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  selector: {app.kubernetes.io/name: {{ .name }}}
  ports: {{ toJson .ports }}
{{- end -}}

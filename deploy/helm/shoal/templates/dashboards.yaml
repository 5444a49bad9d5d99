{{/* Makes Grafana's JSON of each short description in dashboards/. */}}
{{- if .Values.monitoring.dashboards }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- range $path, $_ := .Files.Glob "dashboards/*.yaml" }}
{{- $name := print "shoal-" (base $path | trimSuffix ".yaml") }}
{{- $board := $.Files.Get $path | fromYaml }}
{{- $panels := list }}
{{- range $number, $panel := $board.panels }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (print "Q" (len $targets)) "expr" $query "legendFormat" $legend "datasource" $source) }}
{{- end }}
{{- $panels = append $panels (dict "id" (add1 $number) "type" "timeseries" "title" $panel.title "description" ($panel.about | default "")
  "datasource" $source "targets" $targets "fieldConfig" (dict "defaults" (dict "unit" ($panel.unit | default "short") "min" 0) "overrides" list)
  "gridPos" (dict "w" 12 "h" 8 "x" (mul 12 (mod $number 2)) "y" (mul 8 (div $number 2)))) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ include "shoal.labels" (list $ (merge dict $.Values.monitoring.labels (dict "grafana_dashboard" "1"))) }}
data:
  {{ $name }}.json: {{ dict "uid" $name "title" $board.title "tags" (list "shoal") "schemaVersion" 39 "refresh" "1m" "panels" $panels
    "time" (dict "from" "now-3h" "to" "now")
    "templating" (dict "list" (list (dict "name" "source" "label" "Data source" "type" "datasource" "query" "prometheus"))) | toJson | toJson }}
{{- end }}
{{- end }}

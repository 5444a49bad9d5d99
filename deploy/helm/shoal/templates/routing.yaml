{{- with .Values.routing.controller }}
{{- if .enabled }}
{{- $metrics := .metricsPort | default 8080 | int }}
{{- $webhook := .webhookPort | default 9443 | int }}
{{- $args := list "route" "controller" "--listen" (include "shoal.listen" (list $ $metrics)) "--demand" ($.Values.routing.demand | default "measured") }}
{{- $pod := dict "root" $ "name" "shoal-routing" "values" . "labels" (dict "shoal.dev/operator" "shoal-routing") "ports" (dict "metrics" $metrics) }}
{{- if .apply }}
{{- $args = concat $args (list "--apply" "--webhook-listen" (include "shoal.listen" (list $ $webhook))) }}
{{- $pod = merge (dict "ports" (dict "webhook" $webhook) "ready" "/readyz/webhook" "drain" true) $pod }}
{{- end }}
{{ include "shoal.deployment" (set $pod "args" $args) }}
{{- end }}
{{- end }}

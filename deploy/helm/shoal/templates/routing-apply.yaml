{{- if and .Values.routing.controller.enabled .Values.routing.controller.apply }}
{{- $namespace := .Release.Namespace }}
{{- $configuration := printf "shoal-routing.%s.shoal.dev" $namespace }}
{{ include "shoal.grant" (list . "shoal-routing" "shoal-routing-apply" "") }}
rules:
  - {apiGroups: [""], resources: [services], verbs: [patch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [patch]}
  # The replicas keep the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $configuration }}]
    verbs: [get, list, watch, patch]
  # The runtime looks for both sorts. There is no such object.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $configuration }}]
    verbs: [get, list, watch]
---
{{ include "shoal.grant" (list . "shoal-routing" "shoal-routing-apply" $namespace) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [shoal.shoal-routing.webhook]
    verbs: [get, list, watch, create, patch]
---
apiVersion: v1
kind: Service
metadata:
  name: shoal-shoal-routing-webhook
  namespace: {{ quote $namespace }}
  labels: {{ include "shoal.labels" (list . (dict "shoal.dev/operator" "shoal-routing")) }}
spec:
  selector: {shoal.dev/operator: shoal-routing}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $configuration }}
  labels: {{ include "shoal.labels" (list . (dict "shoal.dev/operator" "shoal-routing")) }}
  # AKS would edit namespaceSelector, and the next server-side apply would conflict with it.
  annotations: {admissions.enforcer/disabled: "true"}
webhooks:
  - name: hints.shoal-routing.shoal.dev
    clientConfig:
      service: {namespace: {{ quote $namespace }}, name: shoal-shoal-routing-webhook, path: /mutate/hints, port: 443}
    rules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE], scope: "*"}
    # With Fail, an outage of Shoal would freeze every Service's endpoints.
    failurePolicy: Ignore
    timeoutSeconds: 1
    matchPolicy: Equivalent
    sideEffects: None
    reinvocationPolicy: Never
    admissionReviewVersions: [v1]
    objectSelector:
      matchExpressions:
        - {key: endpointslice.kubernetes.io/managed-by, operator: In, values: [endpointslice-controller.k8s.io]}
    {{- $selector := dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-node-lease" "kube-system"))) }}
    {{- /* Where AKS has edited it already, only its own value can be applied. */}}
    {{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" $configuration).webhooks }}
    {{- if contains "kubernetes.azure.com/managedby" (toJson .namespaceSelector) }}
    {{- $selector = .namespaceSelector }}
    {{- end }}
    {{- end }}
    namespaceSelector: {{ toJson $selector }}
    matchConditions:
      - name: not-the-operator-itself
        expression: >-
          !(request.namespace == '{{ $namespace }}' && has((object == null ? oldObject : object).metadata.labels)
          && 'shoal.dev/operator' in (object == null ? oldObject : object).metadata.labels
          && (object == null ? oldObject : object).metadata.labels['shoal.dev/operator'] == 'shoal-routing')
      - name: match
        expression: has(object.metadata.annotations) && 'routing.shoal.dev/brief' in object.metadata.annotations
{{- end }}

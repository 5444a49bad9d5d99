# docs/guides/install.md explains these.
#
# Every workload also takes: args, env, volumes, volumeMounts, resources, nodeSelector, tolerations, affinity,
# priorityClassName, podAnnotations, podLabels, podSecurityContext, securityContext, egress.
# Every Deployment also takes: strategy, topologySpreadConstraints.

image:
  # Required: build the Dockerfile, and push it to your registry.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Like sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where pods listen. This is every address, of both families.
listenHost: "::"

# For every object and every pod.
commonLabels: {}
serviceAccountAnnotations: {}
# Each key replaces that of the chart's own context.
podSecurityContext: {}
securityContext: {}

networkPolicy:
  enabled: false
  # The peers that may read metrics, such as [{namespaceSelector: {matchLabels: {team: monitoring}}}]. Here, any pod.
  metricsFrom: [{namespaceSelector: {}}]

mesh:
  enabled: false
  membership: watch
  rackLabel: ""
  # A Secret whose `key` the agents and collectors share. Default: a collector makes one, once.
  keySecret: ""
  # With a host, an Ingress leads to the agents, and each checks it as me_ingress.
  ingress:
    host: ""
    className: ""
    annotations: {}
    # HTTPS, with the controller's own certificate unless tlsSecret names one.
    tls: false
    tlsSecret: ""
  agent:
    resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 128Mi}}
    tolerations: [{operator: Exists}]
    # Virtual nodes run no DaemonSet's pods, which would stay Pending and hold up rollouts.
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                - {key: type, operator: NotIn, values: [virtual-kubelet]}
  collector:
    # One for each zone, since any of them may be behind the cut.
    replicas: 3
    resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 512Mi}}

routing:
  # Or "cores", to assume that callers are spread like the nodes' cores. Where they are not, that overloads endpoints.
  demand: measured
  controller:
    enabled: false
    # Until this is true, it only reports.
    apply: false
    # For an API server that cannot reach pods, as on EKS with an overlay network. The ports are then the node's.
    hostNetwork: false
    webhookPort: 9443
    metricsPort: 8080
    replicas: 2
    resources: {requests: {cpu: 200m, memory: 256Mi}}
  xds:
    enabled: false
    replicas: 2
    # A Secret with tls.crt and tls.key. With clientCertificates, also ca.crt.
    tlsSecret: ""
    clientCertificates: false
    resources: {requests: {cpu: 200m, memory: 256Mi}}

fleet:
  # After `shoal fleet init`.
  hub:
    enabled: false
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 128Mi}}
  # After `shoal fleet join`.
  agent:
    enabled: false
    # With one, the loss of its node would fail the whole member over before Kubernetes replaced the pod.
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 128Mi}}
  # clusterset.local, on a member.
  dns:
    enabled: false
    replicas: 2
    # Give it a clusterIP, for CoreDNS to forward to.
    service: {type: ClusterIP, clusterIP: "", annotations: {}}
    resources: {requests: {cpu: 100m, memory: 96Mi}}
  # Your domain, on the hub.
  publicDns:
    enabled: false
    replicas: 2
    domain: ""
    service: {type: ClusterIP, clusterIP: "", annotations: {}}
    resources: {requests: {cpu: 100m, memory: 96Mi}}

gateway:
  enabled: false
  replicas: 2
  # Each is {name, server, certificateAuthority}, the last in PEM.
  clusters: []
  home: ""
  # Each is NAMESPACE=CLUSTER, such as "team-a*=east".
  routes: []
  # A Secret with tls.crt and tls.key.
  tlsSecret: ""
  service: {type: ClusterIP, annotations: {}}
  resources: {requests: {cpu: 200m, memory: 96Mi}}

monitoring:
  # For whatever selects these objects, such as {release: prometheus}.
  labels: {}
  # A PodMonitor, for the Prometheus operator.
  podMonitor: false
  # ConfigMaps for Grafana's sidecar.
  dashboards: false
  alerts:
    enabled: false
    # PrometheusRule for the Prometheus operator, or ConfigMap for a plain Prometheus.
    kind: PrometheusRule
    for: 2m
    # For a Workload that is not Ready, or a rollout in one zone. Healthy ones take minutes too.
    workloadFor: 15m
    window: 5m
    # These are the doctor's.
    etcdQuotaRatio: 0.8
    etcdSyncSeconds: 0.016
    etcdCommitSeconds: 0.032
    requestSeconds: 1
    listSeconds: 30
    queueSeconds: 0.5
    rejectedRatio: 0.001

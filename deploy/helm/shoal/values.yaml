# docs/guides/install.md shows how to install the chart. A schema refuses a value that it does not know.
#
# Every workload also takes: args (more flags), env, volumes, volumeMounts, resources, nodeSelector, tolerations,
# affinity, priorityClassName, podAnnotations, podLabels, podSecurityContext, securityContext, egress.
# Every Deployment also takes: strategy, topologySpreadConstraints.
# Every service also takes: ipFamilyPolicy, externalTrafficPolicy, loadBalancerClass, loadBalancerIP,
# loadBalancerSourceRanges.
#
# Memory requests are measured peaks, except routing's, which are estimates. Only the mesh has memory limits, since the
# other parts' caches grow with the cluster.

image:
  # Required: build the Dockerfile, and push it to your registry.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Like sha256:..., in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Secrets' names. A fleet needs them in shoal-fleet and shoal-fleet-agent too.
  pullSecrets: []

# Where pods listen. This is every address, of both families.
listenHost: "::"

# For every object and pod that the chart makes.
commonLabels: {}
# For every service account that the chart makes. "shoal fleet init" and "join" make the fleet's.
serviceAccountAnnotations: {}
# Each key replaces that of the chart's own context.
podSecurityContext: {}
securityContext: {}

networkPolicy:
  # Opens each workload's ports to all, except metrics. The mesh's agents accept everything.
  # Egress is open unless a workload has its own `egress` rules.
  enabled: false
  # The peers that may read metrics, such as [{namespaceSelector: {matchLabels: {team: monitoring}}}]. Here, any pod.
  metricsFrom: [{namespaceSelector: {}}]

# An agent on each node, and the collectors.
mesh:
  enabled: false
  # Or "gossip", which spares the API server a watch from every node.
  membership: watch
  # The Node label that names its rack.
  rackLabel: ""
  # A Secret whose `key` the agents and collectors share. Default: the first collector fills the Secret shoal-mesh,
  # and the agents start after that.
  keySecret: ""
  # With a host, an Ingress leads to the agents' /alwayshappy, and each checks it as me_ingress.
  ingress:
    host: ""
    className: ""
    annotations: {}
    # HTTPS, with the controller's own certificate unless tlsSecret names one.
    tls: false
    tlsSecret: ""
  # It also takes dnsConfig and updateStrategy. Give it a priorityClassName, or a full node gets no agent.
  # If the cluster's domain is not cluster.local, set KUBERNETES_SERVICE_DNS in its env.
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
    # This serves 5,000 nodes. Lower it in a small cluster.
    resources: {requests: {cpu: 500m, memory: 256Mi}, limits: {memory: 512Mi}}

routing:
  # Or "cores", to assume that callers are spread like the nodes' cores. Where they are not, that overloads endpoints.
  demand: measured
  controller:
    enabled: false
    # Until this is true, it only reports.
    apply: false
    # For an API server that cannot reach pods, as on EKS with an overlay network. The ports are then the node's,
    # and the namespace must allow privileged pods.
    hostNetwork: false
    # A firewall must let the API server reach it.
    webhookPort: 9443
    metricsPort: 8080
    replicas: 2
    resources: {requests: {cpu: 200m, memory: 256Mi}}
  # If the cluster's domain is not cluster.local, put --cluster-domain in its args.
  xds:
    enabled: false
    replicas: 2
    # A Secret with tls.crt and tls.key. With clientCertificates, also ca.crt.
    tlsSecret: ""
    clientCertificates: false
    resources: {requests: {cpu: 200m, memory: 256Mi}}

fleet:
  # The hub controller, in the namespace shoal-fleet. Run `shoal fleet init` first.
  hub:
    enabled: false
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 128Mi}}
  # A member's agent, in the namespace shoal-fleet-agent. Run `shoal fleet join` first.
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
  # Your domain, on the hub. To delegate the domain, put --nameserver in its args: the default name has no address.
  publicDns:
    enabled: false
    replicas: 2
    domain: ""
    # For a LoadBalancer or NodePort, externalTrafficPolicy defaults to Local, so that resolvers' addresses are seen.
    # A load balancer must carry both UDP and TCP on port 53.
    service: {type: ClusterIP, clusterIP: "", annotations: {}}
    resources: {requests: {cpu: 100m, memory: 96Mi}}

gateway:
  enabled: false
  replicas: 2
  # Each is {name, server, certificateAuthority}, the last in PEM.
  clusters: []
  # The cluster for cluster-scoped objects, and namespaces that no route names.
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
  # A PodMonitor, for the Prometheus operator. Without that, scrape the port `metrics` of the pods labelled
  # app.kubernetes.io/part-of=shoal, with honor_labels.
  podMonitor: false
  # ConfigMaps labelled grafana_dashboard, for Grafana's sidecar: one for each part, and one for your operators.
  dashboards: false
  alerts:
    enabled: false
    # PrometheusRule for the Prometheus operator, or ConfigMap for a plain Prometheus.
    kind: PrometheusRule
    # How long a condition must last.
    for: 2m
    # For a Workload that is not Ready, or a rollout in one zone. Healthy ones take minutes too.
    workloadFor: 15m
    # The range of rates and quantiles.
    window: 5m
    # The limits of the control plane's alerts, which are the doctor's. Times are at p99.
    etcdQuotaRatio: 0.8
    etcdSyncSeconds: 0.016
    etcdCommitSeconds: 0.032
    requestSeconds: 1
    listSeconds: 30
    queueSeconds: 0.5
    rejectedRatio: 0.001

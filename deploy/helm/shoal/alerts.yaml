# The chart fills in each name in angle brackets from monitoring.alerts.
groups:
  - name: shoal
    rules:
      - alert: ShoalBucketsUnowned
        # The second line keeps an operator in sight for an hour after its last replica has gone.
        expr: |-
          (sum by (namespace, operator) (shoal_buckets_owned)
            or 0 * sum by (namespace, operator) (max_over_time(shoal_buckets_owned[1h]))) < 256
        for: <for>
        labels: {severity: critical}
        annotations:
          summary: "The replicas of {{ $labels.operator }} hold {{ $value }} of 256 buckets."
          description: "Objects in the rest are not reconciled. Run: shoal shards {{ $labels.operator }}{{ with $labels.namespace }} -n {{ . }}{{ end }}"
      - alert: ShoalMeshFault
        # There is no writer while the API server is out of reach. Then the collector that hears most agents speaks.
        expr: |-
          max by (symptom, where) (shoal_mesh_fault_age_seconds
            and on (instance) (shoal_mesh_writer == 1 or on () topk(1, shoal_mesh_agents_reporting)))
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The mesh finds {{ $labels.symptom }} at {{ $labels.where }}."
          description: "For the evidence, run: shoal mesh status"
      - alert: ShoalClusterSilent
        expr: max by (cluster) (shoal_fleet_cluster_phase{phase="offline"}) == 1
        for: <for>
        labels: {severity: critical}
        annotations:
          summary: "The agent of {{ $labels.cluster }} sends no heartbeat."
          description: "For what has moved and what has not, run: shoal fleet status"
      - alert: ShoalReplicasUnplaced
        expr: max by (namespace, workload) (shoal_fleet_unplaced_replicas) > 0
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "No cluster can take {{ $value }} replicas of {{ $labels.namespace }}/{{ $labels.workload }}."
          description: "For the reason, run: shoal fleet status"
      - alert: ShoalWorkloadNotReady
        # The minute bridges a crashing pod's moments of readiness, and a handover between the hub's replicas.
        # A rollout is left to the next alert, whose time starts again in each zone.
        expr: |-
          max by (namespace, workload) (max_over_time(shoal_fleet_workload_not_ready[1m]))
            unless max by (namespace, workload) (max_over_time(shoal_fleet_rollout_waiting[1m]))
        for: <workloadFor>
        labels: {severity: warning}
        annotations:
          summary: "The Workload {{ $labels.namespace }}/{{ $labels.workload }} is not Ready."
          description: "For the cause, run: shoal fleet describe {{ $labels.workload }} -n {{ $labels.namespace }}"
      - alert: ShoalRolloutHalted
        expr: max by (namespace, workload, zone) (max_over_time(shoal_fleet_rollout_waiting[1m]))
        for: <workloadFor>
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.namespace }}/{{ $labels.workload }} has halted in {{ $labels.zone }}."
          description: "For the cause, run: shoal fleet describe {{ $labels.workload }} -n {{ $labels.namespace }}"
  - name: shoal-control-plane
    rules:
      - alert: EtcdNearQuota
        expr: etcd_mvcc_db_total_size_in_bytes / (etcd_server_quota_backend_bytes > 0) > <etcdQuotaRatio>
        for: <for>
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its quota."
          description: "At the quota every write fails. For what is growing, run: shoal doctor"
      - alert: EtcdSlowSync
        expr: |-
          histogram_quantile(0.99, sum by (instance, le) (rate(etcd_disk_wal_fsync_duration_seconds_bucket[<window>])))
            > <etcdSyncSeconds>
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of log syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          description: "Every write waits for one. Give etcd a faster disk, of its own."
      - alert: EtcdSlowCommit
        expr: |-
          histogram_quantile(0.99, sum by (instance, le) (rate(etcd_disk_backend_commit_duration_seconds_bucket[<window>])))
            > <etcdCommitSeconds>
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of commits on {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          description: "For whether it is the disk or maintenance, run: shoal doctor"
      - alert: ApiRequestsSlow
        expr: |-
          histogram_quantile(0.99, sum by (verb, resource, le) (rate(
            apiserver_request_sli_duration_seconds_bucket{verb=~"GET|POST|PUT|PATCH|APPLY|DELETE", resource!="", subresource!~"log|exec|attach|portforward|proxy"}[<window>]
          ))) > <requestSeconds>
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of {{ $labels.verb }} {{ $labels.resource }} take {{ $value | humanizeDuration }}."
          description: "For what is loading the API server, run: shoal doctor"
      - alert: ApiListsSlow
        expr: |-
          histogram_quantile(0.99, sum by (resource, le) (rate(apiserver_request_sli_duration_seconds_bucket{verb="LIST"}[<window>])))
            > <listSeconds>
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of lists of {{ $labels.resource }} take {{ $value | humanizeDuration }}."
          description: "For who is listing, run: shoal doctor"
      - alert: ApiRequestsQueued
        expr: |-
          histogram_quantile(0.99, sum by (priority_level, le) (rate(apiserver_flowcontrol_request_wait_duration_seconds_bucket[<window>])))
            > <queueSeconds>
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The slowest 1% of requests at the level {{ $labels.priority_level }} queue for {{ $value | humanizeDuration }}."
          description: "For who is filling it, run: shoal doctor"
      - alert: ApiRequestsRejected
        expr: |-
          sum by (priority_level) (rate(apiserver_flowcontrol_rejected_requests_total[<window>]))
            > <rejectedRatio> * sum by (priority_level) (rate(apiserver_flowcontrol_dispatched_requests_total[<window>]))
        for: <for>
        labels: {severity: warning}
        annotations:
          summary: "The level {{ $labels.priority_level }} rejects {{ $value | humanize }} requests a second."
          description: "For who is filling it, run: shoal doctor"

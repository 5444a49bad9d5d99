title: Shoal fleet
panels:
  - title: Clusters
    queries: {"{{phase}}": "sum by (phase) (max by (cluster, phase) (shoal_fleet_cluster_phase))"}
  - title: Failed over
    queries: {"{{cluster}}": max by (cluster) (shoal_fleet_cluster_failed_over)}
  - title: Replicas that no cluster can take
    queries: {"{{namespace}}/{{workload}}": "max by (namespace, workload) (shoal_fleet_unplaced_replicas)"}
  - title: Workloads that are not Ready
    queries: {"{{namespace}}/{{workload}}: {{reason}}": "max by (namespace, workload, reason) (shoal_fleet_workload_not_ready)"}
  - title: Rollouts that wait for a zone
    queries: {"{{namespace}}/{{workload}} in {{zone}}": "max by (namespace, workload, zone) (shoal_fleet_rollout_waiting)"}
  - title: Doubts about the hub
    about: While most zones are silent nothing fails over. After a restore, some Workloads must be applied again.
    queries: {most zones silent: max(shoal_fleet_hub_suspect), workloads behind: sum(shoal_fleet_workloads_behind)}
  - title: DNS responses
    unit: ops
    queries: {"{{rcode}}": "sum by (rcode) (rate(shoal_fleet_dns_responses_total[$__rate_interval]))"}
  - title: Load balancers that DNS checks
    queries: {"{{state}}": max by (state) (shoal_fleet_dns_balancers)}

site_name: Shoal
# Pages then also open from a folder, with no server.
use_directory_urls: false
strict: true
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  navigation_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            inherited_members: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - Start:
      - docs/start/doctor.md
      - docs/start/fleet.md
      - docs/start/gateway.md
      - docs/start/mesh.md
      - docs/start/operator.md
      - docs/start/routing.md
      - docs/start/wrapper.md
  - Guides:
      - docs/guides/admission.md
      - docs/guides/audit-logs.md
      - docs/guides/chaos.md
      - docs/guides/children.md
      - docs/guides/deploying.md
      - docs/guides/etcd-split.md
      - docs/guides/fleet-adopting.md
      - docs/guides/fleet-git.md
      - docs/guides/fleet-health.md
      - docs/guides/fleet-rollouts.md
      - docs/guides/fleet-services.md
      - docs/guides/from-kopf.md
      - docs/guides/from-kubenurse.md
      - docs/guides/install.md
      - docs/guides/kinds.md
      - docs/guides/namespace-move.md
      - docs/guides/reconcilers.md
      - docs/guides/routing-xds.md
      - docs/guides/shard-check.md
      - docs/guides/subresources.md
      - docs/guides/testing.md
      - docs/guides/wrapper-deploying.md
  - Concepts:
      - docs/concepts/fleet-failover.md
      - docs/concepts/fleet-placement.md
      - docs/concepts/heartbeats.md
      - docs/concepts/mesh.md
      - docs/concepts/routing.md
      - docs/concepts/security.md
      - docs/concepts/sharding.md
      - docs/concepts/wrapper.md
  - Reference:
      - docs/reference/chart.md
      - docs/reference/commands.md
      - docs/reference/connecting.md
      - docs/reference/dns.md
      - docs/reference/fleet-trial.md
      - docs/reference/fleet.md
      - docs/reference/index.md
      - docs/reference/kinds.md
      - docs/reference/mesh-collector.md
      - docs/reference/mesh-status.md
      - docs/reference/mesh.md
      - docs/reference/performance.md
      - docs/reference/python.md
      - docs/reference/routing-explain.md
      - docs/reference/routing.md
      - docs/reference/running.md
      - docs/reference/sandbox.md
      - docs/reference/topology.md
  - Internals:
      - docs/internals/planner.md
      - docs/internals/protocol.md
      - docs/architecture.md
      - CONTRIBUTING.md
  - CHANGELOG.md

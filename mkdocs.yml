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
      - docs/start/wrapper.md
      - docs/start/operator.md
      - docs/start/doctor.md
      - docs/start/mesh.md
      - docs/start/routing.md
      - docs/start/fleet.md
      - docs/start/gateway.md
  - Guides:
      - docs/guides/install.md
      - Existing controllers:
          - docs/guides/shard-check.md
          - docs/guides/wrapper-deploying.md
      - Operators:
          - docs/guides/reconcilers.md
          - docs/guides/kinds.md
          - docs/guides/children.md
          - docs/guides/timers.md
          - docs/guides/subresources.md
          - docs/guides/admission.md
          - docs/guides/testing.md
          - docs/guides/chaos.md
          - docs/guides/deploying.md
          - docs/guides/from-kopf.md
      - The control plane:
          - docs/guides/audit-logs.md
          - docs/guides/etcd-split.md
          - docs/guides/namespace-move.md
      - The network:
          - docs/guides/from-kubenurse.md
          - docs/guides/routing-xds.md
      - The fleet:
          - docs/guides/fleet-members.md
          - docs/guides/fleet-applying.md
          - docs/guides/fleet-adopting.md
          - docs/guides/fleet-rollouts.md
          - docs/guides/fleet-git.md
          - docs/guides/fleet-services.md
  - Concepts:
      - docs/concepts/sharding.md
      - docs/concepts/wrapper.md
      - docs/concepts/mesh.md
      - docs/concepts/routing.md
      - docs/concepts/fleet-placement.md
      - docs/concepts/fleet-failover.md
      - docs/concepts/gateway.md
      - docs/concepts/heartbeats.md
      - docs/concepts/security.md
  - Reference:
      - docs/reference/index.md
      - docs/reference/glossary.md
      - docs/reference/commands.md
      - docs/reference/python.md
      - docs/reference/kinds.md
      - docs/reference/chart.md
      - docs/reference/running.md
      - docs/reference/connecting.md
      - docs/reference/controllers.md
      - docs/reference/doctor.md
      - docs/reference/mesh.md
      - docs/reference/routing.md
      - docs/reference/topology.md
      - docs/reference/fleet.md
      - docs/reference/dns.md
      - docs/reference/sandbox.md
      - docs/reference/performance.md
      - CHANGELOG.md
  - Internals:
      - docs/architecture.md
      - docs/internals/protocol.md
      - docs/internals/planner.md
      - docs/internals/gossip.md
      - CONTRIBUTING.md

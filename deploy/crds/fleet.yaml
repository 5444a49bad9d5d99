# Generated from the classes in shoal.fleet.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Cluster
  names:
    kind: Cluster
    plural: clusters
    singular: cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Version
      type: string
      jsonPath: .status.version
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A member of the fleet.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the administrator declares.
            type: object
            properties:
              cordoned:
                description: It keeps what it runs, and gets nothing more.
                type: boolean
                default: false
              drain:
                description: What it runs moves elsewhere, new replicas first.
                type: boolean
                default: false
              holdUntil:
                description: Until then, silence does not fail it over.
                type: string
                format: date-time
              forceFailover:
                description: It counts as failed, whatever its heartbeat says.
                type: boolean
                default: false
              terminated:
                description: It has left the fleet.
                type: boolean
                default: false
              elastic:
                description: Nodes that its autoscaler can add.
                type: array
                items:
                  description: A number of nodes, each of which has at least this
                    much free.
                  type: object
                  required:
                  - nodes
                  - free
                  properties:
                    nodes:
                      type: integer
                      minimum: 0
                    free:
                      description: 'Quantities by resource. If cpu, memory, pods or
                        ephemeral-storage is left out, it is unlimited. Any other

                        resource that is left out is absent.'
                      type: object
                      additionalProperties:
                        type: string
              podRanges:
                description: The CIDRs of its pods. It can export no other address.
                  They win over those that any member reports.
                type: array
                items:
                  type: string
            default: {}
          status:
            description: The hub writes phase, failedOver and conditions. The member's
              agent writes the rest.
            type: object
            properties:
              phase:
                description: pending until its first heartbeat, offline while it is
                  silent, and terminated once it has left.
                type: string
                enum:
                - offline
                - pending
                - running
                - terminated
              failedOver:
                description: The hub has decided to move its workloads.
                type: boolean
                default: false
              conditions:
                description: 'Ready, with the reason Pending, Running, Silent, FailedOver,
                  Forced or Terminated. OnHold, PodsAnswer and

                  HubSuspect say why a silent member is not failed over.'
                type: array
                items:
                  description: One aspect of the object's current state, such as whether
                    it is ready.
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                    reason:
                      type: string
                      default: ""
                    message:
                      type: string
                      default: ""
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              version:
                type: string
                default: ""
              regions:
                type: array
                items:
                  type: string
              zones:
                description: Where its nodes are. The Cluster's own zone and region
                  labels win over these.
                type: array
                items:
                  type: string
              room:
                description: What is free on its ready, untainted nodes, rounded down.
                  Absent means unlimited.
                type: array
                items:
                  description: A number of nodes, each of which has at least this
                    much free.
                  type: object
                  required:
                  - nodes
                  - free
                  properties:
                    nodes:
                      type: integer
                      minimum: 0
                    free:
                      description: 'Quantities by resource. If cpu, memory, pods or
                        ephemeral-storage is left out, it is unlimited. Any other

                        resource that is left out is absent.'
                      type: object
                      additionalProperties:
                        type: string
              roomAt:
                type: string
                format: date-time
              podRanges:
                description: Those of its nodes.
                type: array
                items:
                  type: string
                maxItems: 10000
              checks:
                description: Its agent checks other members' exported pods.
                type: boolean
                default: false
              token:
                description: Of the agent's token for the hub, as last renewed.
                type: object
                required:
                - seconds
                - expiresAt
                properties:
                  seconds:
                    type: integer
                  expiresAt:
                    type: string
                    format: date-time
              member:
                description: 'After a printed join: the UID of the kube-system namespace
                  of the cluster that took the name.'
                type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: Workload
    plural: workloads
    singular: workload
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
    additionalPrinterColumns:
    - name: Desired
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Unplaced
      type: integer
      jsonPath: .status.unplaced
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Kubernetes objects that the fleet places over its clusters.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              replicas:
                description: 'For the first Deployment, StatefulSet or other divided
                  object: the total, or each cluster''s if duplicated.

                  Others have their manifest''s number. Under an autoscaler it only
                  sets the start, or stops it at 0.'
                type: integer
                minimum: 0
                maximum: 1000000
              placement:
                type: object
                properties:
                  clusterSelector:
                    description: Matches a Cluster's labels, and the zone or region
                      of its nodes if they are all in one. Empty matches all.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                              enum:
                              - DoesNotExist
                              - Exists
                              - In
                              - NotIn
                            values:
                              type: array
                              items:
                                type: string
                  spread:
                    description: zone, the default, divides over zones, then their
                      clusters. region adds a level above. cluster ignores both.
                    type: string
                    enum:
                    - cluster
                    - region
                    - zone
                  rebalance:
                    description: Whether running replicas move to even out the shares.
                    type: boolean
                  clusters:
                    description: A cluster that is not listed has weight 1.
                    type: array
                    items:
                      type: object
                      required:
                      - name
                      properties:
                        name:
                          type: string
                        weight:
                          description: 1 by default. A zone weighs as much as its
                            heaviest cluster. At 0, a cluster gets only its min.
                          type: integer
                          minimum: 0
                          maximum: 1000000
                        min:
                          description: The fewest replicas of each part. It moves
                            running replicas, and never raises the total.
                          type: integer
                          minimum: 0
                          maximum: 1000000
                        max:
                          description: The most replicas of each part. 0 excludes
                            the cluster, even from a duplicated Workload.
                          type: integer
                          minimum: 0
                          maximum: 1000000
                        tier:
                          description: A higher tier gets only what the lower ones
                            have no room for, and is scaled down first.
                          type: integer
                          minimum: 0
                          maximum: 1000000
                  failover:
                    description: 'By default a stateless workload fails over, and
                      a stateful one does not. true also lets a stateful one

                      move in a drain, or after its member leaves. No data moves with
                      it.'
                    type: boolean
                  mode:
                    description: 'whole: the replicas are divided, and a cluster that
                      runs one part runs every part. duplicated: every selected

                      cluster runs the manifests as written. apart: each part is divided
                      on its own. The default is whole, except

                      that a Workload which is already split stays so.'
                    type: string
                    enum:
                    - apart
                    - duplicated
                    - whole
              manifests:
                description: 'The objects to run. A Secret''s data is refused here:
                  name the Secret in secrets.'
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              secrets:
                description: Secrets in the Workload's namespace that go along with
                  it.
                type: array
                items:
                  type: string
              overrides:
                description: Patches for some clusters. They cannot rename or move
                  an object, nor set a number that the hub divides.
                type: array
                items:
                  description: Patches for the clusters that are named, if any are,
                    and that match the selector.
                  type: object
                  required:
                  - patches
                  properties:
                    patches:
                      type: array
                      items:
                        description: A change to the manifests of one kind and name.
                        type: object
                        required:
                        - kind
                        - name
                        - patch
                        properties:
                          kind:
                            type: string
                          name:
                            type: string
                          patch:
                            description: A merge patch. Lists whose items all have
                              a name, such as containers, are merged by name.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                    clusters:
                      type: array
                      items:
                        type: string
                    clusterSelector:
                      description: A label selector. An empty one matches every Cluster.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                                enum:
                                - DoesNotExist
                                - Exists
                                - In
                                - NotIn
                              values:
                                type: array
                                items:
                                  type: string
              adoptions:
                description: '`shoal fleet apply --adopt` writes these, and removes
                  them once the members have acted.'
                type: array
                items:
                  description: What one member ran before the fleet did, as `shoal
                    fleet apply --adopt` found it.
                  type: object
                  required:
                  - cluster
                  - id
                  - uids
                  properties:
                    cluster:
                      type: string
                    id:
                      description: The hub acts on each ID once.
                      type: string
                    uids:
                      description: The objects that may be taken over. Any other of
                        the same name is a conflict.
                      type: array
                      items:
                        type: string
                    replicas:
                      description: By part. They become the member's shares.
                      type: object
                      additionalProperties:
                        type: integer
                        minimum: 0
                        maximum: 1000000
                    installed:
                      description: The application runs there, so no Helm hook is
                        due.
                      type: boolean
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                default: 0
              revision:
                description: When the spec last changed, in milliseconds. It orders
                  specs even across a restore of the hub.
                type: integer
                default: 0
              replicas:
                type: integer
                default: 0
              readyReplicas:
                type: integer
                default: 0
              unplaced:
                type: integer
                default: 0
              clusters:
                type: array
                items:
                  type: object
                  required:
                  - name
                  properties:
                    name:
                      type: string
                    replicas:
                      type: integer
                      default: 0
                    readyReplicas:
                      type: integer
                      default: 0
                    updated:
                      description: Whether it runs the newest manifests.
                      type: boolean
                      default: false
                    reason:
                      description: Why it is not ready there, in a word. Absent if
                        it is, or if its replicas are only starting.
                      type: string
                    message:
                      description: The member's cause. Only the first ten members
                        that have one show it.
                      type: string
              conditions:
                description: 'Placed: every replica has a cluster (else InvalidSpec,
                  HubBehind, NoCluster, NoRoom, Stranded or Stuck).

                  Applied: the members have the present spec (else Delivering, RollingOut,
                  RolloutWaiting, Paused, SecretMissing,

                  NotDelivered, NoMember or an Assignment''s reason). Ready: both
                  hold, and it is ready on every member (else

                  their reason, NotReady or MemberOffline). Stalled: someone must
                  act (InvalidSpec, HubBehind, HookFailed,

                  Immutable, NotAllowed or Failed). Whole: its parts run together
                  (Whole, Duplicated or Bounded, else Apart or

                  Split).'
                type: array
                items:
                  description: One aspect of the object's current state, such as whether
                    it is ready.
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                    reason:
                      type: string
                      default: ""
                    message:
                      type: string
                      default: ""
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              memory:
                description: What the hub must know after a restart. Times are in
                  milliseconds.
                type: object
                properties:
                  generation:
                    type: integer
                    default: 0
                  confirmation:
                    type: string
                    default: ""
                  changedAt:
                    description: When that generation was written, or that confirmation.
                    type: integer
                    default: 0
                  digest:
                    description: Of what the revision delivers.
                    type: string
                    default: ""
                  recorded:
                    description: Stands for what was last stored as a WorkloadRevision,
                      if anything was.
                    type: string
                  good:
                    description: The last spec that became ready.
                    type: object
                    required:
                    - revision
                    - digest
                    properties:
                      revision:
                        type: integer
                      digest:
                        description: Of the manifests. A member can create an Assignment,
                          so none is copied from unless it matches.
                        type: string
                      manifests:
                        description: JSON. Only during a rollout, and only if they
                          are small. Otherwise they are in Assignments.
                        type: string
                        default: ""
                      overrides:
                        description: JSON, since a write of the status would drop
                          a patch's nulls.
                        type: string
                        default: '[]'
                      secrets:
                        type: array
                        items:
                          type: string
                  trial:
                    description: The zone where the revision has arrived and is not
                      ready.
                    type: string
                    default: ""
                  trialLostAt:
                    type: integer
                    default: 0
                  lost:
                    description: The latest time at which a member was told something
                      that this hub has no record of.
                    type: integer
                    default: 0
                  totals:
                    description: 'While the hub is behind: by part, what the members
                      ran before it failed one of them over.'
                    type: object
                    additionalProperties:
                      type: integer
                  full:
                    type: array
                    items:
                      description: A cluster where replicas stayed Pending.
                      type: object
                      required:
                      - cluster
                      - part
                      - fits
                      - until
                      properties:
                        cluster:
                          type: string
                        part:
                          type: string
                        fits:
                          type: integer
                        until:
                          type: integer
                  left:
                    type: array
                    items:
                      description: Stateful replicas that run on in a member which
                        has left the fleet.
                      type: object
                      required:
                      - cluster
                      - part
                      - replicas
                      properties:
                        cluster:
                          type: string
                        part:
                          type: string
                        replicas:
                          type: integer
                  carried:
                    type: array
                    items:
                      description: A part's total after replicas moved that a member's
                        own autoscaler had added.
                      type: object
                      required:
                      - part
                      - declared
                      - replicas
                      properties:
                        part:
                          type: string
                        declared:
                          description: The Workload's own number then. Once that changes,
                            it counts again.
                          type: integer
                        replicas:
                          type: integer
                  adopted:
                    description: The IDs of the spec's adoptions that have been delivered.
                    type: array
                    items:
                      type: string
            default:
              observedGeneration: 0
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloadrevisions.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: WorkloadRevision
    plural: workloadrevisions
    singular: workloadrevision
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Changed
      type: date
      jsonPath: .spec.changedAt
    - name: Cause
      type: string
      jsonPath: .spec.cause
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: What a Workload delivered at one time. The hub writes it.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - changedAt
            properties:
              changedAt:
                description: When the Workload was last changed to this.
                type: string
                format: date-time
              cause:
                description: The Workload's annotation kubernetes.io/change-cause.
                type: string
              manifests:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              overrides:
                type: array
                items:
                  description: Patches for the clusters that are named, if any are,
                    and that match the selector.
                  type: object
                  required:
                  - patches
                  properties:
                    patches:
                      type: array
                      items:
                        description: A change to the manifests of one kind and name.
                        type: object
                        required:
                        - kind
                        - name
                        - patch
                        properties:
                          kind:
                            type: string
                          name:
                            type: string
                          patch:
                            description: A merge patch. Lists whose items all have
                              a name, such as containers, are merged by name.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                    clusters:
                      type: array
                      items:
                        type: string
                    clusterSelector:
                      description: A label selector. An empty one matches every Cluster.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                                enum:
                                - DoesNotExist
                                - Exists
                                - In
                                - NotIn
                              values:
                                type: array
                                items:
                                  type: string
              secrets:
                description: Only their names.
                type: array
                items:
                  type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: assignments.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: Assignment
    plural: assignments
    singular: assignment
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Deleted
      type: boolean
      jsonPath: .spec.deleted
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One workload's share for one member.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The hub writes this. An agent that holds a workload unknown
              to the hub creates one with revision 0.
            type: object
            required:
            - namespace
            - workload
            properties:
              namespace:
                type: string
              workload:
                type: string
              revision:
                description: The Workload's revision that the manifests come from.
                  A member refuses an older one than it has.
                type: integer
                default: 0
              sequence:
                description: Grows with each write of this spec. A member refuses
                  a lower one than it has.
                type: integer
                default: 0
              deleted:
                description: The only thing that makes a member remove the workload.
                type: boolean
                default: false
              workloadDeleted:
                description: 'With `deleted`: this is no move, so claims that the
                  workload''s objects own may go with them.'
                type: boolean
              manifests:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
              patches:
                type: array
                items:
                  description: A change to the manifests of one kind and name.
                  type: object
                  required:
                  - kind
                  - name
                  - patch
                  properties:
                    kind:
                      type: string
                    name:
                      type: string
                    patch:
                      description: A merge patch. Lists whose items all have a name,
                        such as containers, are merged by name.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              shares:
                type: array
                items:
                  description: This member's part of one Deployment, StatefulSet,
                    ReplicaSet or divided custom object.
                  type: object
                  required:
                  - part
                  - replicas
                  properties:
                    part:
                      description: 'Such as Deployment/web/shop: kind, namespace and
                        name.'
                      type: string
                    replicas:
                      description: Under an autoscaler this is applied only when it
                        changes.
                      type: integer
                    min:
                      description: Its autoscaler's bounds here, if it has one.
                      type: integer
                    max:
                      type: integer
                    leaving:
                      description: 'The hub''s note: so many of the replicas stay
                        only until their replacements are ready.'
                      type: integer
                      default: 0
              budgets:
                type: array
                items:
                  description: This member's part of a PodDisruptionBudget's whole-number
                    bound.
                  type: object
                  required:
                  - budget
                  - bound
                  properties:
                    budget:
                      description: Such as PodDisruptionBudget/web/shop.
                      type: string
                    bound:
                      type: integer
              secrets:
                type: array
                items:
                  type: object
                  required:
                  - name
                  - source
                  - version
                  properties:
                    name:
                      description: Its name on the member, in the workload's namespace.
                      type: string
                    source:
                      description: The Secret beside this Assignment that holds its
                        data.
                      type: string
                    version:
                      description: Changes when the data does.
                      type: string
              spreadZones:
                description: Whether pods with no spread constraint get one over zones.
                type: boolean
                default: false
              allowNamespaces:
                type: array
                items:
                  type: string
              allowClusterWide:
                type: boolean
                default: false
              adoption:
                description: What one member ran before the fleet did, as `shoal fleet
                  apply --adopt` found it.
                type: object
                required:
                - cluster
                - id
                - uids
                properties:
                  cluster:
                    type: string
                  id:
                    description: The hub acts on each ID once.
                    type: string
                  uids:
                    description: The objects that may be taken over. Any other of
                      the same name is a conflict.
                    type: array
                    items:
                      type: string
                  replicas:
                    description: By part. They become the member's shares.
                    type: object
                    additionalProperties:
                      type: integer
                      minimum: 0
                      maximum: 1000000
                  installed:
                    description: The application runs there, so no Helm hook is due.
                    type: boolean
                    default: false
              inspection:
                description: This is a question from `shoal fleet apply --adopt`,
                  under a name of its own. Nothing is applied.
                type: string
                enum:
                - compare
                - find
          status:
            description: The agent writes this, and only when it changes.
            type: object
            properties:
              revision:
                description: What the member has accepted. It is above the spec's
                  if the hub has gone back in time.
                type: integer
                default: 0
              sequence:
                type: integer
                default: 0
              deleted:
                description: The member has removed everything.
                type: boolean
                default: false
              parts:
                type: array
                items:
                  description: How one share is doing.
                  type: object
                  required:
                  - part
                  properties:
                    part:
                      type: string
                    assigned:
                      description: The share that the member has accepted.
                      type: integer
                      default: 0
                    replicas:
                      description: What the object asks for now, which an autoscaler
                        may have changed.
                      type: integer
                      default: 0
                    ready:
                      type: integer
                      default: 0
                    unschedulable:
                      type: integer
                      default: 0
                    unschedulableSince:
                      type: string
                      format: date-time
              conditions:
                description: 'Applied: every object was accepted (else Rejected, Immutable,
                  Conflict, NotAllowed, SecretMissing,

                  HookRunning, HookFailed, Removing, Terminating, Contested, NotRecorded,
                  RecordUnreadable or Misnamed). Failed

                  objects are tried again at least every 5 minutes, and the others
                  run. Ready: every part has rolled out, and

                  its replicas are ready. A failed Job, or a Deployment past its progress
                  deadline, gives Failed.'
                type: array
                items:
                  description: One aspect of the object's current state, such as whether
                    it is ready.
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - "False"
                      - "True"
                      - Unknown
                    reason:
                      type: string
                      default: ""
                    message:
                      type: string
                      default: ""
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              findings:
                description: The answer to an inspection.
                type: array
                items:
                  description: What an inspection found of one manifest.
                  type: object
                  required:
                  - key
                  properties:
                    key:
                      type: string
                    state:
                      type: string
                      enum:
                      - foreign
                      - missing
                      - own
                      - shared
                      default: missing
                    uid:
                      type: string
                      default: ""
                    hook:
                      type: boolean
                      default: false
                    numbers:
                      description: The fields of its spec that the hub divides.
                      type: object
                      additionalProperties:
                        type: integer
                    tools:
                      description: What deployed it, such as Helm.
                      type: array
                      items:
                        type: string
                    problem:
                      description: Why the workload cannot have it.
                      type: string
                      default: ""
                    restarts:
                      type: boolean
                      default: false
                    changes:
                      type: array
                      items:
                        description: One field. The values are JSON, cut short, and
                          empty if it is absent. A Secret's are masked.
                        type: object
                        required:
                        - path
                        properties:
                          path:
                            type: string
                          before:
                            type: string
                            default: ""
                          after:
                            type: string
                            default: ""
                    unlisted:
                      description: How many more changes there are.
                      type: integer
                      default: 0
                    staying:
                      description: Fields that the manifest lacks, and that their
                        managers keep.
                      type: array
                      items:
                        type: string
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: exports.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: Export
    plural: exports
    singular: export
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A member's export of one service, named NAMESPACE.SERVICE.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - sequence
            properties:
              sequence:
                description: Rises with each change, so that a restored hub's copy
                  is known to be old.
                type: integer
                minimum: 0
                maximum: 9007199254740992
              withdrawn:
                description: The member no longer exports it.
                type: boolean
                default: false
              created:
                description: When the ServiceExport was, in seconds since 1970. The
                  oldest wins a conflict.
                type: integer
                minimum: 0
                maximum: 9007199254740992
                default: 0
              properties:
                description: What must be the same in every cluster that exports a
                  service.
                type: object
                properties:
                  type:
                    type: string
                    enum:
                    - ClusterSetIP
                    - Headless
                    default: ClusterSetIP
                  ports:
                    type: array
                    items:
                      type: object
                      required:
                      - port
                      properties:
                        port:
                          type: integer
                          minimum: 1
                          maximum: 65535
                        name:
                          type: string
                          pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?$
                          default: ""
                        protocol:
                          type: string
                          enum:
                          - SCTP
                          - TCP
                          - UDP
                          default: TCP
                        appProtocol:
                          type: string
                          maxLength: 253
                          pattern: ^((?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          default: ""
                    maxItems: 100
                  families:
                    type: array
                    items:
                      type: string
                      enum:
                      - IPv4
                      - IPv6
                    minItems: 1
                    maxItems: 2
                    default:
                    - IPv4
                  affinitySeconds:
                    description: Of ClientIP session affinity. 0 is no affinity.
                    type: integer
                    minimum: 0
                    maximum: 86400
                    default: 0
                  internalTrafficPolicy:
                    type: string
                    enum:
                    - Cluster
                    - Local
                    default: Cluster
                  trafficDistribution:
                    type: string
                    maxLength: 63
                    default: ""
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                default: {}
              chunks:
                type: array
                items:
                  type: string
                  pattern: ^[0-9a-f]{10}$
                maxItems: 200
              ips:
                description: Its load balancer's.
                type: array
                items:
                  type: string
                  maxLength: 45
                maxItems: 16
              hostname:
                type: string
                maxLength: 253
                pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)*)?$
                default: ""
              load:
                type: object
                required:
                - percent
                - capacity
                properties:
                  percent:
                    description: Of what its endpoints should take. Under an autoscaler,
                      of what they should take at maxReplicas.
                    type: integer
                    minimum: 0
                    maximum: 10000
                  capacity:
                    description: The number of endpoints that the percentage is of.
                    type: integer
                    minimum: 1
                    maximum: 1000000
              checks:
                description: Whether other members may dial its pods.
                type: boolean
                default: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: endpointchunks.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: EndpointChunk
    plural: endpointchunks
    singular: endpointchunk
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: The ready endpoints of one EndpointSlice, named NAMESPACE.SERVICE.CLUSTER.ID.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - sequence
            properties:
              sequence:
                type: integer
                minimum: 0
                maximum: 9007199254740992
              family:
                type: string
                enum:
                - IPv4
                - IPv6
                default: IPv4
              ports:
                description: As the pods listen, under the names of their Service's
                  ports.
                type: array
                items:
                  type: object
                  required:
                  - port
                  properties:
                    port:
                      type: integer
                      minimum: 1
                      maximum: 65535
                    name:
                      type: string
                      pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?$
                      default: ""
                    protocol:
                      type: string
                      enum:
                      - SCTP
                      - TCP
                      - UDP
                      default: TCP
                    appProtocol:
                      type: string
                      maxLength: 253
                      pattern: ^((?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      default: ""
                maxItems: 100
              endpoints:
                type: array
                items:
                  type: object
                  required:
                  - address
                  properties:
                    address:
                      type: string
                      maxLength: 45
                    hostname:
                      type: string
                      pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?$
                      default: ""
                    zone:
                      type: string
                      pattern: ^(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      default: ""
                maxItems: 1000
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: observations.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: Observation
    plural: observations
    singular: observation
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: Whether one member can reach the exported pods of another, which
          it is named after.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              findings:
                type: array
                items:
                  type: object
                  required:
                  - service
                  - answers
                  properties:
                    service:
                      description: As NAMESPACE.SERVICE.
                      type: string
                      maxLength: 127
                    answers:
                      type: boolean
                    dead:
                      description: Single endpoints that do not answer. They are looked
                        for only while their member is silent.
                      type: array
                      items:
                        type: string
                        maxLength: 45
                      maxItems: 100
                maxItems: 5000
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetservices.shoal.dev
  annotations:
    shoal.dev/generated: "true"
spec:
  group: shoal.dev
  scope: Namespaced
  names:
    kind: FleetService
    plural: fleetservices
    singular: fleetservice
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.properties.type
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One service, as all its exports add up. It is named NAMESPACE.SERVICE.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            required:
            - namespace
            - service
            properties:
              namespace:
                type: string
              service:
                type: string
              properties:
                description: With conflicts resolved.
                type: object
                properties:
                  type:
                    type: string
                    enum:
                    - ClusterSetIP
                    - Headless
                    default: ClusterSetIP
                  ports:
                    type: array
                    items:
                      type: object
                      required:
                      - port
                      properties:
                        port:
                          type: integer
                          minimum: 1
                          maximum: 65535
                        name:
                          type: string
                          pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?$
                          default: ""
                        protocol:
                          type: string
                          enum:
                          - SCTP
                          - TCP
                          - UDP
                          default: TCP
                        appProtocol:
                          type: string
                          maxLength: 253
                          pattern: ^((?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                          default: ""
                    maxItems: 100
                  families:
                    type: array
                    items:
                      type: string
                      enum:
                      - IPv4
                      - IPv6
                    minItems: 1
                    maxItems: 2
                    default:
                    - IPv4
                  affinitySeconds:
                    description: Of ClientIP session affinity. 0 is no affinity.
                    type: integer
                    minimum: 0
                    maximum: 86400
                    default: 0
                  internalTrafficPolicy:
                    type: string
                    enum:
                    - Cluster
                    - Local
                    default: Cluster
                  trafficDistribution:
                    type: string
                    maxLength: 63
                    default: ""
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                      pattern: ^(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                default: {}
              sources:
                description: By cluster name. With none, the service is no longer
                  exported.
                type: array
                items:
                  description: One cluster that exports the service.
                  type: object
                  required:
                  - cluster
                  properties:
                    cluster:
                      type: string
                    region:
                      description: Empty if it is unknown, or the cluster spans several.
                      type: string
                      default: ""
                    zones:
                      type: array
                      items:
                        type: string
                    ips:
                      description: Its load balancer's addresses.
                      type: array
                      items:
                        type: string
                    hostname:
                      description: Its load balancer's name.
                      type: string
                      default: ""
                    ready:
                      description: Its ready endpoints, less those found dead.
                      type: integer
                      default: 0
                    health:
                      description: Other members' verdict on its pods. Unknown keeps
                        its traffic.
                      type: string
                      enum:
                      - Dead
                      - Healthy
                      - Unknown
                      default: Unknown
                    silent:
                      description: Its heartbeats have stopped, so all but its health
                        may be old. That alone takes no traffic away.
                      type: boolean
                      default: false
                    shed:
                      description: The percentage of the traffic nearest to it that
                        should go elsewhere.
                      type: integer
                      minimum: 0
                      maximum: 100
                      default: 0
                    load:
                      type: object
                      required:
                      - percent
                      - capacity
                      properties:
                        percent:
                          description: Of what its endpoints should take. Under an
                            autoscaler, of what they should take at maxReplicas.
                          type: integer
                          minimum: 0
                          maximum: 10000
                        capacity:
                          description: The number of endpoints that the percentage
                            is of.
                          type: integer
                          minimum: 1
                          maximum: 1000000
                    properties:
                      description: Its own, ports included, before conflicts are resolved.
                      type: object
                      properties:
                        type:
                          type: string
                          enum:
                          - ClusterSetIP
                          - Headless
                          default: ClusterSetIP
                        ports:
                          type: array
                          items:
                            type: object
                            required:
                            - port
                            properties:
                              port:
                                type: integer
                                minimum: 1
                                maximum: 65535
                              name:
                                type: string
                                pattern: ^([a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?)?$
                                default: ""
                              protocol:
                                type: string
                                enum:
                                - SCTP
                                - TCP
                                - UDP
                                default: TCP
                              appProtocol:
                                type: string
                                maxLength: 253
                                pattern: ^((?:[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                                default: ""
                          maxItems: 100
                        families:
                          type: array
                          items:
                            type: string
                            enum:
                            - IPv4
                            - IPv6
                          minItems: 1
                          maxItems: 2
                          default:
                          - IPv4
                        affinitySeconds:
                          description: Of ClientIP session affinity. 0 is no affinity.
                          type: integer
                          minimum: 0
                          maximum: 86400
                          default: 0
                        internalTrafficPolicy:
                          type: string
                          enum:
                          - Cluster
                          - Local
                          default: Cluster
                        trafficDistribution:
                          type: string
                          maxLength: 63
                          default: ""
                        labels:
                          type: object
                          additionalProperties:
                            type: string
                            pattern: ^(?:[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                        annotations:
                          type: object
                          additionalProperties:
                            type: string
                      default: {}
                    created:
                      type: integer
                      default: 0
                    sequence:
                      type: integer
                      default: 0
                    chunks:
                      type: array
                      items:
                        type: string
                    dead:
                      description: Single endpoints found dead.
                      type: array
                      items:
                        type: string
                    strays:
                      description: Endpoints that were left out, since they are outside
                        its pod ranges.
                      type: integer
                      default: 0
                    overlaps:
                      description: Members that use the same pod addresses, and so
                        cannot reach it.
                      type: array
                      items:
                        type: string
                    checks:
                      type: boolean
                      default: true
                    checkers:
                      type: array
                      items:
                        type: string
                    pace:
                      description: The hub's own memory of how it came to a source's
                        shed. Times are seconds since 1970.
                      type: object
                      properties:
                        changed:
                          type: integer
                          default: 0
                        easedFrom:
                          description: The load at the last change, if that lowered
                            the shed.
                          type: integer
                        easeBelow:
                          description: Lowering it has backfired, and is not tried
                            again above this load before easeAfter.
                          type: integer
                        easeAfter:
                          type: integer
                          default: 0
              excluded:
                type: array
                items:
                  description: A cluster whose export is not used. Only this, and
                    never absence, takes a source from a member.
                  type: object
                  required:
                  - cluster
                  - reason
                  properties:
                    cluster:
                      type: string
                    reason:
                      type: string
                      enum:
                      - NoPodRanges
                      - PodRangeOverlap
                      - Withdrawn
                    sequence:
                      type: integer
                      default: 0
                    message:
                      type: string
                      default: ""
                    since:
                      type: integer
                      default: 0
              conflicts:
                type: array
                items:
                  type: object
                  required:
                  - reason
                  - message
                  properties:
                    reason:
                      type: string
                    message:
                      type: string
              sequence:
                type: integer
                default: 0

# Written by `make manifests`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: retrievalindexes.mirach.dev
spec:
  group: mirach.dev
  scope: Namespaced
  names:
    kind: RetrievalIndex
    plural: retrievalindexes
    singular: retrievalindex
    shortNames:
    - ri
    categories:
    - mirach
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].status'
    - name: Serving
      type: string
      jsonPath: '.status.conditions[?(@.type=="Serving")].status'
    - name: Shards
      type: integer
      jsonPath: '.spec.shards'
    - name: Replicas
      type: integer
      jsonPath: '.spec.replicas'
    - name: Ads
      type: integer
      jsonPath: '.status.ads'
    - name: Lag
      type: integer
      jsonPath: '.status.lagSeconds'
    - name: Model
      type: string
      jsonPath: '.status.model'
    - name: Reason
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].reason'
    - name: Age
      type: date
      jsonPath: '.metadata.creationTimestamp'
    - name: Message
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      priority: 1
    subresources:
      status: {}
      scale:
        specReplicasPath: '.spec.replicas'
        statusReplicasPath: '.status.replicas'
        labelSelectorPath: '.status.selector'
    schema:
      openAPIV3Schema:
        description: An exact, real-time index of ads, with the pods that serve it.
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
            properties:
              name:
                type: string
                maxLength: 40
                pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
          spec:
            description: What is wanted.
            type: object
            properties:
              dim:
                type: integer
                description: The length of every vector.
                minimum: 1
                maximum: 1024
              attributes:
                type: object
                additionalProperties:
                  type: string
                  enum:
                  - string
                  - integer
                  - geo
                  maxLength: 7
                maxProperties: 10000
                description: 'Facts about the user, which ads target: a type by name.'
                default: {}
              labels:
                type: object
                additionalProperties:
                  type: string
                  enum:
                  - string
                  - integer
                  - geo
                  maxLength: 7
                maxProperties: 10000
                description: 'Facts about the ad, which requests filter: a type by name.'
                default: {}
              deleteRetention:
                x-kubernetes-int-or-string: true
                description: 'How long a deleted thing''s version is remembered: seconds, or a duration such as
                  36h.'
                pattern: ^(([0-9]+(?:\.[0-9]+)?) ?(ms|s|m|h|d) ?)+$
                maxLength: 64
                minimum: 0
                default: '7d'
              model:
                type: object
                properties:
                  path:
                    type: string
                    minLength: 1
                    maxLength: 1024
                    description: 'The bundle''s folder: from the top of its claim or image, or else absolute in
                      the pods'' own image. Locally, from the spec''s file. Put a new bundle in a new folder.'
                  claimName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: A claim that holds it, which many hosts can read.
                  image:
                    type: string
                    pattern: ^[!-~]+$
                    maxLength: 1024
                    description: An OCI image that holds it, mounted as an image volume.
                  canary:
                    type: object
                    properties:
                      path:
                        type: string
                        minLength: 1
                        maxLength: 1024
                        description: 'The bundle''s folder: from the top of its claim or image, or else absolute
                          in the pods'' own image. Locally, from the spec''s file. Put a new bundle in a new folder.'
                      claimName:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: A claim that holds it, which many hosts can read.
                      image:
                        type: string
                        pattern: ^[!-~]+$
                        maxLength: 1024
                        description: An OCI image that holds it, mounted as an image volume.
                      share:
                        type: integer
                        minimum: 0
                        maximum: 100
                        description: Percent of the requests. 0 is a standby.
                        default: 10
                      dim:
                        type: integer
                        minimum: 1
                        maximum: 1024
                        description: Of its vectors, if that is not the spec's.
                    required:
                    - path
                    x-kubernetes-validations:
                    - rule: '!(has(self.claimName) && has(self.image))'
                      message: give claimName or image, not both
                      fieldPath: '.claimName'
                    - rule: '!(has(self.claimName) || has(self.image)) || !(''/'' + self.path + ''/'').contains(''/../'')'
                      message: must stay inside its claim or image
                      fieldPath: '.path'
                    description: A second model, served beside this one. By default from the same claim or image.
                  ownVectors:
                    type: object
                    properties:
                      dim:
                        type: integer
                        minimum: 1
                        maximum: 1024
                        description: Of the ads' own embeddings.
                    required:
                    - dim
                    description: Also serve the ads' own embeddings, to requests with experts. For moving to or
                      from a model.
                required:
                - path
                x-kubernetes-validations:
                - rule: '!(has(self.claimName) && has(self.image))'
                  message: give claimName or image, not both
                  fieldPath: '.claimName'
                - rule: '!(has(self.claimName) || has(self.image)) || !(''/'' + self.path + ''/'').contains(''/../'')'
                  message: must stay inside its claim or image
                  fieldPath: '.path'
                - rule: has(self.claimName) || has(self.image) || self.path.startsWith('/')
                  message: must be absolute, unless claimName or image says where the bundle is
                  fieldPath: '.path'
                - rule: '!has(self.canary) || has(self.claimName) || has(self.image) || has(self.canary.claimName)
                    || has(self.canary.image) || self.canary.path.startsWith(''/'')'
                  message: its path must be absolute, unless claimName or image says where the bundle is
                  fieldPath: '.canary'
                description: Encodes ads and users. Without one, callers send vectors.
              kafka:
                type: object
                properties:
                  brokers:
                    type: string
                    pattern: ^[-._:a-zA-Z0-9\[\]]+(, ?[-._:a-zA-Z0-9\[\]]+)*$
                    maxLength: 4096
                    description: HOST:PORT, or several with commas.
                  topic:
                    type: string
                    pattern: ^[-._a-zA-Z0-9]+$
                    maxLength: 100
                    description: Where records are published.
                    default: campaigns
                  topicPrefix:
                    type: string
                    pattern: ^[-._a-zA-Z0-9]+$
                    maxLength: 200
                    description: Begins the names of the index's own topics and groups. By default TOPIC.NAMESPACE.NAME.
                  partitions:
                    type: integer
                    minimum: 1
                    maximum: 4096
                    description: Of the index log, and so the most shards.
                    default: 12
                  propertiesSecret:
                    type: object
                    properties:
                      name:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: A Secret in the index's namespace.
                      key:
                        type: string
                        pattern: ^[-._a-zA-Z0-9]+$
                        maxLength: 253
                        description: The key in it.
                    required:
                    - name
                    - key
                    description: Client settings, such as SASL and TLS, as name=value lines.
                  fileSecrets:
                    type: array
                    items:
                      type: string
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      maxLength: 253
                    maxItems: 8
                    description: Secrets with certificates and keys, which the properties name as /etc/mirach/secrets/NAME/KEY.
                  acceptPartial:
                    type: boolean
                    description: Start a new log though the topic's first records have expired. Unset it afterwards.
                    default: false
                required:
                - brokers
                x-kubernetes-validations:
                - rule: self.topic == oldSelf.topic
                  message: cannot change, since the index log depends on it; apply another index
                  fieldPath: '.topic'
                - rule: 'has(self.topicPrefix) ? has(oldSelf.topicPrefix) && self.topicPrefix == oldSelf.topicPrefix
                    : !has(oldSelf.topicPrefix)'
                  message: cannot change, since the index log depends on it; apply another index
                  fieldPath: '.topicPrefix'
                - rule: self.partitions == oldSelf.partitions
                  message: cannot change, since the index log depends on it; apply another index
                  fieldPath: '.partitions'
                description: Where the ads come from.
              shards:
                type: integer
                minimum: 1
                maximum: 1024
                description: How many parts the ads are split into.
                default: 1
              replicas:
                type: integer
                minimum: 1
                maximum: 1000
                description: Nodes for each shard. `kubectl scale` and autoscalers set it.
                default: 1
              device:
                type: string
                enum:
                - cpu
                - gpu
                description: With gpu, each node asks for one nvidia.com/gpu.
                default: cpu
              resources:
                type: object
                properties:
                  requests:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      minimum: 0
                    description: As in a container.
                    default: {}
                  limits:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                      maxLength: 32
                      minimum: 0
                    description: As in a container.
                    default: {}
                description: Of each node. Requests default to 1 CPU and 2Gi. The CPUs set its threads.
                default: {}
              nodes:
                type: object
                properties:
                  nodeSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    default: {}
                  tolerations:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - Equal
                          - Exists
                        value:
                          type: string
                        effect:
                          type: string
                          enum:
                          - NoExecute
                          - NoSchedule
                          - PreferNoSchedule
                        tolerationSeconds:
                          type: integer
                    description: As in a pod.
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod.
                  priorityClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  runtimeClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  podLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  podAnnotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  surge:
                    type: boolean
                    description: Start a pod's replacement before stopping it. False needs no spare GPU, but two
                      replicas.
                    default: true
                  fronts:
                    type: integer
                    minimum: 0
                    maximum: 256
                    description: Processes that take gRPC off the engine's.
                    default: 0
                  maxStalenessSeconds:
                    type: integer
                    minimum: 1
                    maximum: 31536000
                    description: A node refuses searches once changes this old may be missing.
                    default: 60
                description: More about the nodes' pods.
                default: {}
              routers:
                type: object
                properties:
                  nodeSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    default: {}
                  tolerations:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - Equal
                          - Exists
                        value:
                          type: string
                        effect:
                          type: string
                          enum:
                          - NoExecute
                          - NoSchedule
                          - PreferNoSchedule
                        tolerationSeconds:
                          type: integer
                    description: As in a pod.
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod.
                  priorityClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  runtimeClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  podLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  podAnnotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                    description: One router uses about one core.
                    default: 2
                  resources:
                    type: object
                    properties:
                      requests:
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          maxLength: 32
                          minimum: 0
                        description: As in a container.
                        default: {}
                      limits:
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          maxLength: 32
                          minimum: 0
                        description: As in a container.
                        default: {}
                    description: Requests default to 500m and 512Mi, or 1Gi with a model.
                    default: {}
                description: The pods that clients call.
                default: {}
              indexers:
                type: object
                properties:
                  nodeSelector:
                    type: object
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    default: {}
                  tolerations:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - Equal
                          - Exists
                        value:
                          type: string
                        effect:
                          type: string
                          enum:
                          - NoExecute
                          - NoSchedule
                          - PreferNoSchedule
                        tolerationSeconds:
                          type: integer
                    description: As in a pod.
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: As in a pod.
                  priorityClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  runtimeClassName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: As in a pod.
                  podLabels:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  podAnnotations:
                    type: object
                    additionalProperties:
                      type: string
                    description: Added to the operator's own.
                    default: {}
                  replicas:
                    type: integer
                    minimum: 1
                    maximum: 1000
                    description: For each model. They share the partitions.
                    default: 1
                  resources:
                    type: object
                    properties:
                      requests:
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          maxLength: 32
                          minimum: 0
                        description: As in a container.
                        default: {}
                      limits:
                        type: object
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$
                          maxLength: 32
                          minimum: 0
                        description: As in a container.
                        default: {}
                    description: Requests default to 500m and 1Gi.
                    default: {}
                description: The pods that write the index log.
                default: {}
              redis:
                type: object
                properties:
                  url:
                    type: string
                    maxLength: 1024
                    description: redis://HOST:PORT/DB, or rediss:// for TLS.
                  urlSecret:
                    type: object
                    properties:
                      name:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: A Secret in the index's namespace.
                      key:
                        type: string
                        pattern: ^[-._a-zA-Z0-9]+$
                        maxLength: 253
                        description: The key in it.
                    required:
                    - name
                    - key
                    description: Holds the URL, for one with a password.
                  caSecret:
                    type: object
                    properties:
                      name:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: A Secret in the index's namespace.
                      key:
                        type: string
                        pattern: ^[-._a-zA-Z0-9]+$
                        maxLength: 253
                        description: The key in it.
                    required:
                    - name
                    - key
                    description: A private certificate authority, as PEM, for rediss://.
                x-kubernetes-validations:
                - rule: has(self.url) != has(self.urlSecret)
                  message: give either url or urlSecret
                  fieldPath: '.url'
                - rule: '!has(self.url) || self.url.matches(''^rediss?://[^@?]*$'')'
                  message: expected redis://HOST:PORT/DB; put a URL with a password or options in urlSecret
                  fieldPath: '.url'
                description: The feature store, for routers and Feature resources.
              snapshots:
                type: object
                properties:
                  claimName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: A ReadWriteMany claim that all nodes share. Without one, a snapshot goes with its
                      pod.
                  intervalSeconds:
                    type: integer
                    minimum: 1
                    maximum: 31536000
                    description: Between snapshots.
                    default: 600
                description: Shorten a node's start. By default there are none.
              tls:
                type: object
                properties:
                  secretName:
                    type: string
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    maxLength: 253
                    description: Holds tls.crt, tls.key and ca.crt, for *.NAMESPACE.svc, as both server and client.
                  verifyClients:
                    type: boolean
                    description: Routers admit only clients with a certificate from ca.crt. Nodes always do.
                    default: false
                required:
                - secretName
                description: For routers and nodes. By default there is none.
              tracing:
                type: object
                properties:
                  endpoint:
                    type: string
                    pattern: ^[!-~]+$
                    maxLength: 1024
                    description: An OTLP collector, such as http://collector.monitoring:4317.
                  protocol:
                    type: string
                    enum:
                    - grpc
                    - http/protobuf
                    description: What the collector speaks.
                    default: grpc
                  sampleRatio:
                    type: number
                    minimum: 0
                    maximum: 1
                    description: Of the traces that start here.
                    default: 0.01
                  headersSecret:
                    type: object
                    properties:
                      name:
                        type: string
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        maxLength: 253
                        description: A Secret in the index's namespace.
                      key:
                        type: string
                        pattern: ^[-._a-zA-Z0-9]+$
                        maxLength: 253
                        description: The key in it.
                    required:
                    - name
                    - key
                    description: Headers, as name=value with commas between.
                required:
                - endpoint
                description: Where traces go. By default nowhere.
              networkPolicy:
                type: object
                properties:
                  enabled:
                    type: boolean
                    description: False creates no policies.
                    default: true
                  clients:
                    type: array
                    items:
                      type: object
                      properties:
                        namespaceSelector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        podSelector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        ipBlock:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    description: Who may search, as a NetworkPolicy's peers. By default the pods of the index's
                      namespace.
                  monitors:
                    type: array
                    items:
                      type: object
                      properties:
                        namespaceSelector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        podSelector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        ipBlock:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    description: Who may read metrics and status. By default all pods of the cluster.
                description: Who may connect to the pods.
                default: {}
              ipv6:
                type: boolean
                description: Listen on IPv6 too, as probes need where that is a pod's first address.
                default: false
              image:
                type: string
                pattern: ^[!-~]+$
                maxLength: 1024
                description: For pods without a GPU. By default the operator's --image.
              gpuImage:
                type: string
                pattern: ^[!-~]+$
                maxLength: 1024
                description: For GPU nodes. By default the operator's --gpu-image.
              imagePullSecrets:
                type: array
                items:
                  type: string
                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                  maxLength: 253
                description: Names of Secrets, for every pod.
              serviceAccountName:
                type: string
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                maxLength: 253
                description: For every pod. Its token is not mounted.
              podSecurityContext:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Replaces the user, group and fsGroup of 65532. An empty one leaves them to OpenShift.
              handoverSeconds:
                type: integer
                minimum: 0
                maximum: 3600
                description: How long a stopping node or router serves on. It must outlast DNS caches.
                default: 35
            required:
            - dim
            - kafka
            x-kubernetes-validations:
            - rule: self.attributes.all(n, size(bytes(n)) <= 255 && n.matches(r'^[^@\pC][^\pC]*$'))
              message: a name has 1 to 255 printable bytes, and does not begin with '@'
              fieldPath: '.attributes'
            - rule: '!(''true'' in self.attributes || ''false'' in self.attributes)'
              message: a name cannot be true or false, which kubectl makes of y, n, yes, no, on and off; quote those
              fieldPath: '.attributes'
            - rule: oldSelf.attributes.all(n, n in self.attributes && self.attributes[n] == oldSelf.attributes[n])
              message: a name cannot be removed or change its type, since stored ads may use it; add another
              fieldPath: '.attributes'
            - rule: self.labels.all(n, size(bytes(n)) <= 255 && n.matches(r'^[^@\pC][^\pC]*$'))
              message: a name has 1 to 255 printable bytes, and does not begin with '@'
              fieldPath: '.labels'
            - rule: '!(''true'' in self.labels || ''false'' in self.labels)'
              message: a name cannot be true or false, which kubectl makes of y, n, yes, no, on and off; quote those
              fieldPath: '.labels'
            - rule: oldSelf.labels.all(n, n in self.labels && self.labels[n] == oldSelf.labels[n])
              message: a name cannot be removed or change its type, since stored ads may use it; add another
              fieldPath: '.labels'
            - rule: self.shards <= self.kafka.partitions
              message: cannot be more than kafka.partitions
              fieldPath: '.shards'
            - rule: self.nodes.surge || self.replicas > 1
              message: must be 2 or more while nodes.surge is false, or an update would leave a shard uncovered
              fieldPath: '.replicas'
            - rule: '(!has(self.model) ? self.dim : has(self.model.ownVectors) ? self.model.ownVectors.dim : 0)
                == (!has(oldSelf.model) ? oldSelf.dim : has(oldSelf.model.ownVectors) ? oldSelf.model.ownVectors.dim
                : 0) || (!has(self.model) ? self.dim : has(self.model.ownVectors) ? self.model.ownVectors.dim :
                0) == 0 || (!has(oldSelf.model) ? oldSelf.dim : has(oldSelf.model.ownVectors) ? oldSelf.model.ownVectors.dim
                : 0) == 0'
              message: 'the length of the ads'' own embeddings cannot change: it is dim, or beside a model model.ownVectors.dim;
                for another length, apply a second index with another kafka.topic'
              fieldPath: '.dim'
            - rule: 'has(oldSelf.model) || (!has(self.model) ? self.dim : has(self.model.ownVectors) ? self.model.ownVectors.dim
                : 0) > 0'
              message: can be added only with model.ownVectors.dim set to the present dim, since callers still send
                vectors; remove that once they all send users
              fieldPath: '.model'
            - rule: 'has(self.model) || (!has(oldSelf.model) ? oldSelf.dim : has(oldSelf.model.ownVectors) ? oldSelf.model.ownVectors.dim
                : 0) > 0'
              message: can be removed only after model.ownVectors has been added, since callers still send users;
                remove it once they all send vectors
              fieldPath: '.model'
            - rule: has(self.tls) == has(oldSelf.tls)
              message: cannot be added or removed, since an address speaks either TLS or plain text; apply a second
                index with kafka.topicPrefix set to this one's status.topicPrefix, move the clients to its address,
                and delete this one
              fieldPath: '.tls'
          status:
            description: What the operator has seen.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: Of the spec that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: Ready, Serving and Degraded.
              address:
                type: string
                description: Where clients search.
              topicPrefix:
                type: string
                description: Begins the names of the index's own topics and groups.
              publishOptions:
                type: string
                description: What `mirach publish` needs to find this index.
              ads:
                type: integer
                description: Stored ads, serving or not.
              lagSeconds:
                type: integer
                description: The worst staleness of a serving node, rounded down.
              model:
                type: string
                description: The name of the model that the Main set serves.
              measuredAt:
                type: string
                format: date-time
                description: When ads or lagSeconds last changed.
              replicas:
                type: integer
                description: Ready nodes of the shard that has the fewest.
              selector:
                type: string
                description: One shard's pods, by which an autoscaler judges all.
              sets:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      description: In its pods' names and their mirach.dev/set label.
                    role:
                      type: string
                      enum:
                      - Canary
                      - Leaving
                      - Main
                      - Starting
                      - Vectors
                      description: Routers use Main, Canary and Vectors. Some may still use Leaving.
                    share:
                      type: integer
                      description: Percent of the requests. Vectors has all of those with experts.
                    shards:
                      type: integer
                      description: Its shard count.
                    device:
                      type: string
                      enum:
                      - cpu
                      - gpu
                      description: Its device.
                    hasServed:
                      type: boolean
                      description: Whether it has had requests. If not, it may go at once.
                    model:
                      type: string
                      description: Its bundle's path.
                    generation:
                      type: string
                      description: With a model, the name of its index log.
                    settings:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: The part of the spec that it keeps once the spec has moved on.
                  required:
                  - name
                  - role
                  - share
                  - shards
                  - device
                  - hasServed
                  - settings
                description: Each whole copy of the index that is running.
              secrets:
                type: object
                additionalProperties:
                  type: string
                description: Salted digests of the Secrets that pods read at their start.
        x-kubernetes-validations:
        - rule: '!self.metadata.name.matches(''-(routers|[cg]pu[0-9]+(-[0-9a-f]{8})?-[0-9]+)$'')'
          message: metadata.name cannot end as another index's Services do, such as -routers or -cpu2-0
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: features.mirach.dev
spec:
  group: mirach.dev
  scope: Namespaced
  names:
    kind: Feature
    plural: features
    singular: feature
    shortNames:
    - feat
    categories:
    - mirach
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].status'
    - name: Index
      type: string
      jsonPath: '.spec.index'
    - name: Feature
      type: string
      jsonPath: '.spec.config.name'
    - name: Live
      type: string
      jsonPath: '.status.liveVersion'
    - name: Reason
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].reason'
    - name: Age
      type: date
      jsonPath: '.metadata.creationTimestamp'
    - name: Message
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      priority: 1
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: One feature's config, released to an index's Redis.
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
            description: What is wanted.
            type: object
            properties:
              index:
                type: string
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                maxLength: 253
                description: The RetrievalIndex, in this namespace, whose Redis it is released to.
              config:
                type: object
                properties:
                  format:
                    type: integer
                    description: Of the config.
                    enum:
                    - 1
                  name:
                    type: string
                    pattern: ^\w[\w.-]{0,199}$
                    maxLength: 200
                    description: What readers call the feature.
                  version:
                    type: string
                    description: If given, it must be the one that the nodes make.
                  description:
                    type: string
                    description: For people.
                  nodes:
                    type: array
                    items:
                      type: object
                      properties:
                        op:
                          type: string
                          enum:
                          - add
                          - and
                          - as_number
                          - at_most
                          - bucket
                          - category
                          - count
                          - cross
                          - decay
                          - distinct
                          - divide
                          - equal
                          - event_age
                          - event_category
                          - event_number
                          - every
                          - exists
                          - greatest
                          - hash
                          - is_in
                          - last
                          - latest
                          - least
                          - less
                          - log
                          - log1p
                          - max
                          - mean
                          - min
                          - modulo
                          - multiply
                          - not
                          - number
                          - or
                          - otherwise
                          - profile_category
                          - profile_number
                          - request_category
                          - request_number
                          - request_time
                          - sqrt
                          - subtract
                          - sum
                          - when
                          - window
                        inputs:
                          type: array
                          items:
                            type: integer
                        field:
                          type: string
                        seconds:
                          type: number
                        value:
                          type: number
                        values:
                          type: array
                          items:
                            type: string
                        edges:
                          type: array
                          items:
                            type: number
                        size:
                          type: integer
                      required:
                      - op
                    minItems: 1
                    maxItems: 4096
                    description: The computation. The last node is the value.
                required:
                - format
                - name
                - nodes
                x-kubernetes-validations:
                - rule: self.name == oldSelf.name
                  message: cannot change; apply another Feature
                  fieldPath: '.name'
                description: As `mirach features check --out` writes it.
            required:
            - index
            - config
            x-kubernetes-validations:
            - rule: self.index == oldSelf.index
              message: cannot change; apply another Feature
              fieldPath: '.index'
          status:
            description: What the operator has seen.
            type: object
            properties:
              observedGeneration:
                type: integer
                description: Of the spec that this status describes.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                description: 'Ready: whether this config is the live one.'
              liveVersion:
                type: string
                description: What Redis had when it last answered.
              pinnedBy:
                type: array
                items:
                  type: string
                description: Models that pin some version of it.

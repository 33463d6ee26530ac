image:
  # Required: where you pushed the images that the Containerfile builds.
  repository: ""
  # For the operator, and for an index's pods without a GPU. By default the chart's appVersion.
  tag: ""
  # For GPU nodes. By default the tag with -cuda after it.
  gpuTag: ""
  pullPolicy: IfNotPresent
# Names of Secrets, for the operator's own pod. An index has its own spec.imagePullSecrets.
imagePullSecrets: []

# The namespaces to manage, with a Role in each. With none, it manages all, with a ClusterRole.
watchNamespaces: []

crds:
  # `helm upgrade` updates them, and `helm uninstall` leaves them. Only one release of a cluster can own them.
  install: true

rbac:
  # False leaves the operator's roles and bindings to you.
  create: true
  # Extends the built-in view, edit and admin roles to Mirach's resources. It is installed with the CRDs.
  aggregate: true

serviceAccount:
  create: true
  # By default the Deployment's name.
  name: ""
  annotations: {}

monitoring:
  # A PodMonitor for the pods of every index. It needs the Prometheus operator.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}
  # A PrometheusRule. It needs the Prometheus operator.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap, with the label that Grafana's sidecar looks for.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# The rest is for the operator's own pod.
logLevel: info
resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
env: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Written by `make manifests`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: mirach-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mirach-operator
  namespace: mirach-system
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mirach-operator.mirach-system
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
rules:
- apiGroups:
  - mirach.dev
  resources:
  - retrievalindexes
  - features
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - mirach.dev
  resources:
  - retrievalindexes/status
  - features/status
  verbs:
  - update
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - ''
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - delete
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mirach-edit
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
rules:
- apiGroups:
  - mirach.dev
  resources:
  - retrievalindexes
  - retrievalindexes/scale
  - features
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mirach-view
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
rules:
- apiGroups:
  - mirach.dev
  resources:
  - retrievalindexes
  - retrievalindexes/scale
  - features
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mirach-operator.mirach-system
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mirach-operator.mirach-system
subjects:
- kind: ServiceAccount
  name: mirach-operator
  namespace: mirach-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mirach-operator
  namespace: mirach-system
  labels:
    app.kubernetes.io/name: mirach-operator
    app.kubernetes.io/instance: mirach
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: mirach-operator
      app.kubernetes.io/instance: mirach
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: mirach
        app.kubernetes.io/name: mirach-operator
    spec:
      serviceAccountName: mirach-operator
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: registry.example/mirach:0.1.0
        imagePullPolicy: IfNotPresent
        args:
        - operator
        - --image=registry.example/mirach:0.1.0
        - --gpu-image=registry.example/mirach:0.1.0-cuda
        - --host=$(POD_IP)
        - --port=8080
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        - name: MIRACH_LOG_LEVEL
          value: info
        ports:
        - name: health
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 5
        resources:
          limits:
            memory: 1Gi
          requests:
            cpu: 100m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir: {}

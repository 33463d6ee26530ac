{{- if .Values.rbac.create }}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "mirach.clusterName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "mirach.labels" $ | nindent 4 }}
rules: {{- $.Files.Get "generated/rules.yaml" | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "mirach.clusterName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "mirach.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "mirach.clusterName" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "mirach.account" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}

{{- if and .Values.crds.install .Values.rbac.aggregate }}
{{- $verbs := dict "view" (list "get" "list" "watch") }}
{{- $_ := set $verbs "edit" (list "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $allowed := $verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mirach-{{ $role }}
  labels: {{- include "mirach.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - apiGroups: [mirach.dev]
    resources: [retrievalindexes, retrievalindexes/scale, features]
    verbs: [{{ join ", " $allowed }}]
{{- end }}
{{- end }}

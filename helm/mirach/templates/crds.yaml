{{- if .Values.crds.install }}
{{- range .Files.Get "generated/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- /* Deleting a CRD would delete every resource of its kind, and so every index. */}}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

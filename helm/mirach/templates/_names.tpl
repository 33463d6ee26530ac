{{- define "mirach.name" -}}
{{ .Release.Name | trimSuffix "-operator" }}-operator
{{- end }}

{{/* For what lives outside the release's namespace, where two releases may have one name. */}}
{{- define "mirach.clusterName" -}}
{{ include "mirach.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "mirach.account" -}}
{{ .Values.serviceAccount.name | default (include "mirach.name" .) | quote }}
{{- end }}

{{/* An index's network policies admit the operator by this name. */}}
{{- define "mirach.labels" -}}
app.kubernetes.io/name: mirach-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a map of the user's labels, which cannot replace ours. */}}
{{- define "mirach.labelsWith" -}}
{{ merge (include "mirach.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* A values file turns a tag of digits into a float, which would print as 2.0270102e+07. */}}
{{- define "mirach.tag" -}}
{{ kindIs "float64" . | ternary (int64 .) . }}
{{- end }}

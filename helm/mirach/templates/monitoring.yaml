{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mirach.labelsWith" (list . $monitoring.podMonitor.labels) | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: mirach
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $monitoring.podMonitor.interval }}
      relabelings:
        # The alerts and the dashboard sum by job, so each index's nodes, routers and indexers are one each.
        - targetLabel: job
          separator: /
          sourceLabels:
            - __meta_kubernetes_namespace
            - __meta_kubernetes_pod_label_app_kubernetes_io_instance
            - __meta_kubernetes_pod_label_app_kubernetes_io_component
        - targetLabel: instance
          separator: /
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mirach.labelsWith" (list . $monitoring.alerts.labels) | nindent 4 }}
spec: {{- .Files.Get "generated/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mirach.labelsWith" (list . $monitoring.dashboard.labels) | nindent 4 }}
data:
  mirach.json: {{ .Files.Get "generated/dashboard.json" | toJson }}
{{- end }}

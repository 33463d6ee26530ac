{{- $advice := "set image.repository to where you pushed Mirach's image; docs/install.md says how to build one" }}
{{- $repository := required $advice .Values.image.repository }}
{{- $tag := include "mirach.tag" (.Values.image.tag | default .Chart.AppVersion) }}
{{- $gpuTag := include "mirach.tag" (.Values.image.gpuTag | default (printf "%s-cuda" (splitList "@" $tag | first))) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "mirach.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mirach.labels" . | nindent 4 }}
spec:
  # Two operators of different images would undo each other's work. Indexes keep serving while there is none.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "mirach.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mirach.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "mirach.account" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ $repository }}:{{ $tag }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --image={{ $repository }}:{{ $tag }}
            - --gpu-image={{ $repository }}:{{ $gpuTag }}
            - --host=$(POD_IP)
            - --port=8080
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: MIRACH_LOG_LEVEL
              value: {{ .Values.logLevel }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: health, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}

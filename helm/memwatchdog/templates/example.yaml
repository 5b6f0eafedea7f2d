{{- $wish := toString .Values.example.enabled }}
{{- if and (eq .Values.mode "sidecar") (or (eq $wish "true") (and (eq $wish "auto") .Chart.IsRoot)) }}
# A service that leaks through zlib, with the sidecar beside it.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "memwatchdog.metadata" (list . "-example" dict) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "memwatchdog.selector" . | nindent 6 }}
  template:
    {{- $annotations := dict "kubectl.kubernetes.io/default-container" "memwatchdog" }}
    metadata: {{- include "memwatchdog.podMetadata" (list . $annotations) | nindent 6 }}
    spec:
      shareProcessNamespace: true
      automountServiceAccountToken: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ .Values.sidecar.runAsUser | default 1000 | int64 }}
        runAsGroup: {{ .Values.sidecar.runAsGroup | default 1000 | int64 }}
        fsGroup: {{ .Values.sidecar.runAsGroup | default 1000 | int64 }} # For a claim for evidence.
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        {{- include "memwatchdog.initContainers" . | nindent 8 }}
      containers:
        - name: app
          {{- include "memwatchdog.image" . | nindent 10 }}
          command: [python3, /usr/share/memwatchdog/service.py]
          args: {{ toJson .Values.example.args }}
          resources:
            limits: {memory: {{ .Values.example.memoryLimit }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
        {{- include "memwatchdog.containers" . | nindent 8 }}
      volumes:
        {{- include "memwatchdog.volumes" . | nindent 8 }}
{{- end }}

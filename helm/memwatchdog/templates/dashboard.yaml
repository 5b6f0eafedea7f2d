{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "memwatchdog.metadata" (list . "-grafana" .Values.dashboard.labels) | nindent 2 }}
data:
  memwatchdog.json: |- {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

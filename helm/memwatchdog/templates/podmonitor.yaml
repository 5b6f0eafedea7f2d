{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "memwatchdog.metadata" (list . "" .Values.podMonitor.labels) | nindent 2 }}
spec:
  {{- if eq .Values.mode "daemonset" }}
  selector:
    matchLabels: {{- include "memwatchdog.selector" . | nindent 6 }}
  {{- else }}
  selector: {} # The sidecar lives in your pods, whatever their labels.
  {{- end }}
  podMetricsEndpoints:
    - port: memwatchdog
      interval: {{ .Values.podMonitor.interval }}
      honorLabels: true # A series' pod and container are those watched, not the daemon's own.
      relabelings:
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_{{ eq .Values.mode "daemonset" | ternary "node_name" "name" }}]
{{- end }}

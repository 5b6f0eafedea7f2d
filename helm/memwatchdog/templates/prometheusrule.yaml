{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "memwatchdog.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
{{- $rules := .Files.Get "files/rules.yml" | fromYaml }}
{{- range $rule := (first $rules.groups).rules }}
  {{- with $.Values.prometheusRule.runbookUrl }}
    {{- $_ := set $rule.annotations "runbook_url" (print . "#" (lower $rule.alert)) }}
  {{- end }}
{{- end }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}

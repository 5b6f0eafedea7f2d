{{/* What the daemon's container is given, in either mode. */}}

{{- define "memwatchdog.sizeLimit" -}}
{{- .Values.state.sizeLimit | default (eq .Values.profile "capture" | ternary "4Gi" "512Mi") -}}
{{- end }}

{{/* Settings go in the environment, so that a pod needs no ConfigMap beside it. */}}
{{- define "memwatchdog.env" -}}
{{- $captures := eq .Values.profile "capture" -}}
{{- $limit := include "memwatchdog.sizeLimit" . -}}
{{- $mib := mul (regexFind "[0-9]+" $limit) (hasSuffix "Gi" $limit | ternary 1024 1) -}}
{{- if lt $mib 64 }}{{ fail "state.sizeLimit is too small: give at least 64Mi" }}{{ end -}}
{{- if and $captures (not .Values.targets) -}}
  {{- fail "The capture profile attaches only to named processes: add `targets`" -}}
{{- end -}}

{{- $targets := list -}}
{{- range deepCopy .Values.targets -}}
  {{- if and .capture (not $captures) -}}
    {{- fail "A target asks for a capture: set `profile: capture`, or remove that" -}}
  {{- end -}}
  {{- if and $captures (not (hasKey . "capture")) }}{{ $_ := set . "capture" $.Values.capture }}{{ end -}}
  {{- $targets = append $targets . -}}
{{- end -}}

{{- $settings := dict
      "listen" (printf "0.0.0.0:%d" (int .Values.port))
      "state_dir" "/var/lib/memwatchdog"
      "history" (dict "max_disk" (printf "%dMiB" (min 256 (div $mib 10))))
      "capture" (dict "max_disk" (printf "%dMiB" (div (mul $mib 7) 10)) "max_pause" "5s") -}}
{{- if $targets }}{{ $_ := set $settings "targets" $targets }}{{ end -}}
{{- if eq .Values.mode "daemonset" -}}
  {{- $_ := merge $settings (dict "container_logs_dir" "/var/log/containers" "largest" 200) -}}
{{- end -}}

env:
  {{- range $key, $value := mergeOverwrite $settings (deepCopy .Values.settings) }}
  - name: MEMWATCHDOG_{{ upper $key }}
    {{- /* Kubernetes reads $ as the start of a variable. */}}
    value: {{ kindIs "string" $value | ternary $value (toRawJson $value) | replace "$" "$$" | quote }}
  {{- end }}
  {{- with .Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* Capabilities do nothing for a user other than root. docs/security.md says what each is for. */}}
{{- define "memwatchdog.securityContext" -}}
{{- $captures := eq .Values.profile "capture" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  {{- if or $captures (eq .Values.mode "daemonset") }}
  runAsNonRoot: false
  runAsUser: 0
  runAsGroup: 0
  capabilities:
    drop: [ALL]
    add: [SYS_PTRACE, {{ $captures | ternary "DAC_OVERRIDE, KILL, PERFMON" "DAC_READ_SEARCH" }}]
  {{- else }}
  runAsNonRoot: {{ ne (toString .Values.sidecar.runAsUser) "0" }}
  {{- range $key, $id := pick .Values.sidecar "runAsUser" "runAsGroup" }}
  {{- if not (kindIs "invalid" $id) }}
  {{ $key }}: {{ int64 $id }}
  {{- end }}
  {{- end }}
  capabilities:
    drop: [ALL]
  {{- end }}
{{- end }}

{{/* The container, but for its command and its mounts. */}}
{{- define "memwatchdog.daemon" -}}
{{- $memory := eq .Values.profile "capture" | ternary "768Mi" "192Mi" -}}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "64Mi") "limits" (dict "memory" $memory) -}}
name: memwatchdog
{{ include "memwatchdog.image" . }}
{{ include "memwatchdog.env" . }}
{{ include "memwatchdog.securityContext" . }}
ports:
  - {name: memwatchdog, containerPort: {{ .Values.port }}}
resources: {{- toYaml (.Values.resources | default $resources) | nindent 2 }}
{{- end }}

{{- define "memwatchdog.mounts" -}}
- {name: memwatchdog-state, mountPath: /var/lib/memwatchdog}
- {name: memwatchdog-tmp, mountPath: /tmp}
{{- end }}

{{- define "memwatchdog.volumes" -}}
- name: memwatchdog-state
  {{- if and (eq .Values.mode "daemonset") .Values.daemonset.hostPath }}
  hostPath: {path: {{ quote .Values.daemonset.hostPath }}, type: DirectoryOrCreate}
  {{- else }}
  emptyDir: {sizeLimit: {{ include "memwatchdog.sizeLimit" . }}}
  {{- end }}
- name: memwatchdog-tmp
  emptyDir: {}
{{- end }}

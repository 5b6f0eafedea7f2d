{{/*
For your own pod: include memwatchdog.initContainers, memwatchdog.containers and
memwatchdog.volumes in the lists of those names. The sidecar appears in one of the first two.
example.yaml shows how.

It has no probe, and its container never ends: either would let our failure make the pod unready.
*/}}

{{- define "memwatchdog.sidecar" -}}
- {{ include "memwatchdog.daemon" . | indent 2 | trim }}
  command: [keep-running, memwatchdog, run]
  volumeMounts: {{- include "memwatchdog.mounts" . | nindent 4 }}
{{- end }}

{{- define "memwatchdog.isNative" -}}
{{- $wish := toString .Values.sidecar.native -}}
{{- if or (eq $wish "true") (and (eq $wish "auto") (semverCompare ">=1.29.0-0" .Capabilities.KubeVersion.Version)) -}}
true
{{- end -}}
{{- end }}

{{- define "memwatchdog.initContainers" -}}
{{- if include "memwatchdog.isNative" . -}}
{{ include "memwatchdog.sidecar" . }}
  restartPolicy: Always
{{- end -}}
{{- end }}

{{- define "memwatchdog.containers" -}}
{{- if not (include "memwatchdog.isNative" .) }}{{ include "memwatchdog.sidecar" . }}{{ end -}}
{{- end }}

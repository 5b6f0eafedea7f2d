{{- define "memwatchdog.name" -}}
{{- contains "memwatchdog" .Release.Name | ternary .Release.Name (print .Release.Name "-memwatchdog") | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "memwatchdog.selector" -}}
app.kubernetes.io/name: memwatchdog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a list: the chart's scope, a suffix for the name, and further labels. */}}
{{- define "memwatchdog.metadata" -}}
{{- $scope := index . 0 -}}
name: {{ include "memwatchdog.name" $scope }}{{ index . 1 }}
namespace: {{ $scope.Release.Namespace | quote }}
labels:
  {{- include "memwatchdog.selector" $scope | nindent 2 }}
  app.kubernetes.io/version: {{ $scope.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $scope.Release.Service }}
  {{- range $key, $value := index . 2 }}
  {{ $key | quote }}: {{ $value | toString | quote }}
  {{- end }}
{{- end }}

{{- define "memwatchdog.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

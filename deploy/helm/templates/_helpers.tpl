{{/* Short enough that every name made from it fits in a label. */}}
{{- define "policylens.name" -}}
{{- $name := contains "policylens" .Release.Name | ternary .Release.Name (print .Release.Name "-policylens") -}}
{{- if gt (len $name) 38 -}}
{{- printf "%s-%s" (trunc 31 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{- define "policylens.secret" -}}
{{ .Values.auth.existingSecret | default (include "policylens.name" .) }}
{{- end }}

{{- define "policylens.release" -}}
app.kubernetes.io/name: policylens
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The templates below take a list of the root and a component's name. */}}

{{- define "policylens.selector" -}}
{{ include "policylens.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "policylens.metadata" -}}
{{- $root := first . -}}
name: {{ include "policylens.name" $root }}-{{ last . }}
labels:
  {{- include "policylens.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{/* Left out under an autoscaler, or each upgrade would undo its work. */}}
{{- define "policylens.replicas" -}}
{{- with get (first .).Values (last .) -}}
{{- if not .autoscaling.enabled }}replicas: {{ .replicas }}{{ end -}}
{{- end -}}
{{- end }}

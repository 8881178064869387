{{- if not .Values.auth.existingSecret }}
{{- $name := include "policylens.name" . }}
{{- $key := randAlphaNum 40 }}
{{- $fresh := dict "admin-key" (b64enc $key) "api-keys" (print $key ":admin" | b64enc) "redis-password" (randAlphaNum 40 | b64enc) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "policylens.release" . | nindent 4 }}
data: {{- (lookup "v1" "Secret" .Release.Namespace $name).data | default $fresh | toYaml | nindent 2 }}
{{- end }}

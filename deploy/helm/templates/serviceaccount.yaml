apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "policylens.name" . }}
  labels: {{- include "policylens.release" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

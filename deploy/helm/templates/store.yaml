{{- $volume := .Values.store.volume }}
{{- if not (or .Values.store.url $volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "policylens.metadata" (list . "store") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep  # models and summaries outlive the release
spec:
  accessModes: [{{ $volume.accessMode }}]
  {{- with $volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $volume.size }}}
{{- end }}

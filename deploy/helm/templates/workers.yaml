{{- $this := list . "workers" }}
{{- $name := print (include "policylens.name" .) "-workers" }}
{{- $settings := dict "training_workers" 1 }}
{{- with .Values.workers.followers }}
{{- $_ := set $settings "training_followers" . }}
{{- $_ := set $settings "training_meeting" (printf "$(POD_NAME).%s:29500" $name) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet  # so that each worker has a name by which its followers find it
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  {{- include "policylens.replicas" $this | nindent 2 }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "policylens.selector" $this | nindent 6 }}
  template:
    {{- include "policylens.server" (dict "root" . "component" "workers" "service" "training" "image" "train" "settings" $settings) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a worker can take a job before its first probe
  selector: {{- include "policylens.selector" $this | nindent 4 }}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}

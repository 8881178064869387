{{- $gpu := gt (int .Values.inference.gpus) 0 }}
{{- /* With `cuda`, a pod that cannot use its GPU fails, and does not fall back on the CPU. */}}
{{- $servers := dict
  "inference" (dict "image" (ternary "gpu" "cpu" $gpu) "settings" (dict "device" (ternary "cuda" "cpu" $gpu)))
  "summarizer" (dict "image" "cpu" "settings" dict)
  "training" (dict "image" "cpu" "settings" (dict "training_workers" 0))
}}
{{- range $component, $server := $servers }}
{{- $this := list $ $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  {{- include "policylens.replicas" $this | nindent 2 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "policylens.selector" $this | nindent 6 }}
  template:
    {{- include "policylens.server" (merge (dict "root" $ "component" $component "service" $component) $server) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "policylens.selector" $this | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
{{- end }}

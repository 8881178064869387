{{- range $component := list "gateway" "inference" "summarizer" "training" "workers" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "policylens.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1  # a minimum would stop a lone replica's node from ever being drained
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "policylens.selector" (list $ $component) | nindent 6 }}
{{- end }}

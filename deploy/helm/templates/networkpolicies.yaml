{{- if .Values.networkPolicy.enabled }}
{{- $values := .Values.networkPolicy }}
{{- $release := include "policylens.release" . | fromYaml }}
{{- $pods := dict }}
{{- range $group, $labels := dict
  "all" dict
  "gateway" (dict "app.kubernetes.io/component" "gateway")
  "test" (dict "app.kubernetes.io/component" "test")
  "redis" (dict "app.kubernetes.io/component" "redis")
  "workers" (dict "app.kubernetes.io/component" "workers")
  "servers" (dict "policylens/server" "true")
  "followers" (dict "policylens/follower" "true")
}}
{{- $_ := set $pods $group (dict "matchLabels" (merge $labels $release) | toJson) }}
{{- end }}
# No pod of the release takes a connection, except as the policies below allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "policylens.metadata" (list . "default") | nindent 2 }}
spec:
  podSelector: {{ $pods.all }}
  policyTypes: [Ingress {{- if $values.restrictEgress }}, Egress{{ end }}]
  {{- if $values.restrictEgress }}
  egress:
    - to: [podSelector: {{ $pods.all }}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with $values.egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "policylens.metadata" (list . "gateway") | nindent 2 }}
spec:
  podSelector: {{ $pods.gateway }}
  ingress:
    - ports: [port: 50051]
      {{- with $values.clients }}
      from:
        - podSelector: {{ $pods.test }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "policylens.metadata" (list . "servers") | nindent 2 }}
spec:
  podSelector: {{ $pods.servers }}
  ingress:
    - ports: [port: 50051]
      from: [podSelector: {{ $pods.gateway }}]
    {{- with $values.monitoring }}
    - ports: [port: 9464]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- if not .Values.redis.existingSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "policylens.metadata" (list . "redis") | nindent 2 }}
spec:
  podSelector: {{ $pods.redis }}
  ingress:
    - ports: [port: 6379]
      from: [podSelector: {{ $pods.servers }}]
{{- end }}
{{- if .Values.workers.followers }}
{{- range list "workers" "followers" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "policylens.metadata" (list $ .) | nindent 2 }}
spec:
  podSelector: {{ get $pods . }}
  ingress:  # on any port, since torch.distributed picks its own
    - from:
        - podSelector: {{ $pods.workers }}
        - podSelector: {{ $pods.followers }}
{{- end }}
{{- end }}
{{- end }}

{{- if not .Values.redis.existingSecret }}
{{- $this := list . "redis" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # two at once would split the listeners between them
  selector:
    matchLabels: {{- include "policylens.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "policylens.selector" $this | nindent 8 }}
      {{- with .Values.redis.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "policylens.pod" (append $this .Values.redis) | nindent 6 }}
      containers:
        - name: redis  # saves nothing: the store is the truth, and Redis only the messenger
          image: {{ quote .Values.redis.image }}
          {{- include "policylens.container" .Values.redis | nindent 10 }}
          command: [redis-server]
          args: [--bind, 0.0.0.0, --port, "6379", --save, "", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "policylens.secret" . }}, key: redis-password}}
          ports:
            - {name: redis, containerPort: 6379}
          {{- include "policylens.probes" (list . "tcpSocket" 6379) | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  selector: {{- include "policylens.selector" $this | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}

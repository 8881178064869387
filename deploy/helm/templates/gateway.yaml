{{- $this := list . "gateway" }}
{{- $name := print (include "policylens.name" .) "-gateway" }}
{{- $values := .Values.gateway }}
{{- $files := include "policylens.nginx" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
data: {{- $files | nindent 2 }}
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
    metadata:
      labels: {{- include "policylens.selector" $this | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/files" (sha256sum $files)) ($values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "policylens.pod" (append $this $values) | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.graceSeconds }}
      containers:
        - name: gateway  # the image's stop signal is SIGQUIT, on which nginx lets streams end
          image: {{ quote $values.image }}
          {{- include "policylens.container" $values | nindent 10 }}
          command: [nginx, -e, stderr, -c, /etc/gateway/nginx.conf]
          ports:
            - {name: grpc, containerPort: 50051}
          # A gRPC probe would be passed on, and a service's fault would take the gateway down too.
          {{- include "policylens.probes" (list . "tcpSocket" 50051) | nindent 10 }}
          lifecycle: {preStop: {sleep: {seconds: {{ .Values.drain.delaySeconds }}}}}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: files, mountPath: /etc/gateway}
            {{- if $values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/tls}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: files, configMap: {name: {{ $name }}}}
        {{- with $values.tls.existingSecret }}
        - {name: tls, secret: {secretName: {{ . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "policylens.metadata" $this | nindent 2 }}
  {{- with $values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "policylens.selector" $this | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $values.service.port }}, targetPort: grpc}

{{- $this := list . "test" }}
{{- $tls := .Values.gateway.tls }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "policylens.metadata" $this | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "policylens.pod" (append $this .Values.training) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "policylens.image" (list . "cpu") | nindent 6 }}
      {{- include "policylens.container" .Values.training | nindent 6 }}
      command:
        - python
        - -c
        - |
          {{- .Files.Get "files/smoke.py" | nindent 10 }}
      env:
        - name: POLICYLENS_SERVER
          value: {{ include "policylens.name" . }}-gateway:{{ .Values.gateway.service.port }}
        {{- if not .Values.auth.allowAnonymous }}
        - name: POLICYLENS_API_KEY
          valueFrom: {secretKeyRef: {name: {{ include "policylens.secret" . }}, key: admin-key}}
        {{- end }}
        {{- if $tls.existingSecret }}
        - {name: POLICYLENS_TLS_CA, value: /etc/tls/ca.crt}
        {{- end }}
        {{- if $tls.mutual }}
        - {name: POLICYLENS_TLS_CLIENT_CERT, value: /etc/tls/tls.crt}
        - {name: POLICYLENS_TLS_CLIENT_KEY, value: /etc/tls/tls.key}
        {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $tls.existingSecret }}
        - {name: tls, mountPath: /etc/tls}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- with $tls.existingSecret }}
    - {name: tls, secret: {secretName: {{ $tls.testSecret | default . }}}}
    {{- end }}

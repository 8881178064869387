{{/*
The pod template of `policylens serve`. Takes a dict of the `root`, the `component`'s name, its
`service`, its `image` and its own `settings`.
*/}}
{{- define "policylens.server" -}}
{{- $all := .root.Values -}}
{{- $values := get $all .component -}}
{{- $name := include "policylens.name" .root -}}
{{- $secret := include "policylens.secret" .root -}}
{{- $delay := eq .component "workers" | ternary 0 $all.drain.delaySeconds -}}
{{- $defaults := dict "log_format" "json" "shutdown_grace_seconds" $all.drain.graceSeconds -}}
{{- $fixed := dict "host" "0.0.0.0" "port" 50051 "metrics_port" 9464 "store" ($all.store.url | default "/var/lib/policylens") -}}
{{- with $all.envPackages }}{{ $_ := set $fixed "env_packages" (join "," .) }}{{ end -}}
metadata:
  labels:
    {{- include "policylens.selector" (list .root .component) | nindent 4 }}
    policylens/server: "true"
  {{- with $values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "policylens.pod" (list .root .component $values) | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $delay $all.drain.graceSeconds 10 }}
  containers:
    - name: {{ .component }}
      {{- include "policylens.image" (list .root .image) | nindent 6 }}
      {{- include "policylens.container" $values | nindent 6 }}
      args: [serve, {{ .service }}]
      ports:
        - {name: grpc, containerPort: 50051}
        - {name: metrics, containerPort: 9464}
        {{- if $values.followers }}
        - {name: meeting, containerPort: 29500}
        {{- end }}
      env:
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        {{- range $setting, $value := mergeOverwrite $defaults $all.settings $fixed .settings }}
        - name: POLICYLENS_{{ upper $setting }}
          {{- /* JSON, since a template would print a large number as 1e+08. */}}
          value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
        {{- end }}
        {{- if $all.auth.allowAnonymous }}
        - {name: POLICYLENS_ALLOW_ANONYMOUS, value: "true"}
        {{- else }}
        - name: POLICYLENS_API_KEYS
          valueFrom: {secretKeyRef: {name: {{ $secret }}, key: api-keys}}
        {{- end }}
        {{- with $all.redis.existingSecret }}
        - name: POLICYLENS_REDIS
          valueFrom: {secretKeyRef: {name: {{ . }}, key: url}}
        {{- else }}
        - name: REDIS_PASSWORD
          valueFrom: {secretKeyRef: {name: {{ $secret }}, key: redis-password}}
        - name: POLICYLENS_REDIS
          value: redis://:$(REDIS_PASSWORD)@{{ $name }}-redis:6379
        {{- end }}
        {{- if $all.store.url }}
        - {name: AWS_REGION, value: {{ quote $all.store.s3.region }}}
        {{- with $all.store.s3.endpoint }}
        - {name: AWS_ENDPOINT, value: {{ quote . }}}
        - {name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }}}
        {{- end }}
        {{- end }}
      {{- with $all.store.s3.existingSecret }}
      envFrom:
        - secretRef: {name: {{ . }}}
      {{- end }}
      startupProbe:
        grpc: {port: 50051}
        periodSeconds: 2
        timeoutSeconds: 2  # a probe of a closed port takes all of this, and would stretch the limit
        failureThreshold: {{ div $all.probes.startSeconds 2 }}
      {{- include "policylens.probes" (list .root "grpc" 50051) | nindent 6 }}
      {{- with $delay }}
      lifecycle: {preStop: {sleep: {seconds: {{ . }}}}}
      {{- end }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if eq .component "workers" }}
        - {name: shm, mountPath: /dev/shm}
        {{- end }}
        {{- if not $all.store.url }}
        - {name: store, mountPath: /var/lib/policylens}
        {{- end }}
  volumes:
    - {name: tmp, emptyDir: {}}
    {{- if eq .component "workers" }}
    - {name: shm, emptyDir: {medium: Memory}}  # NCCL needs more than a container's own 64 MB
    {{- end }}
    {{- if not $all.store.url }}
    - name: store
      persistentVolumeClaim:
        claimName: {{ $all.store.volume.existingClaim | default (print $name "-store") }}
    {{- end }}
{{- end }}

{{/* The gateway's files. */}}
{{- define "policylens.nginx" -}}
nginx.conf: |
  {{- .Files.Get "files/nginx.conf" | nindent 2 }}
listen.conf: |
  {{- with .Values.gateway.tls }}
  listen 0.0.0.0:50051 so_keepalive=on {{- if .existingSecret }} ssl{{ end }};
  {{- if .existingSecret }}
  # With a variable in its path, a certificate is read at each handshake, so renewals apply.
  ssl_certificate $tls/tls.crt;
  ssl_certificate_key $tls/tls.key;
  {{- end }}
  {{- if .mutual }}
  {{- $_ := required "gateway.tls.mutual needs gateway.tls.existingSecret" .existingSecret }}
  ssl_client_certificate /etc/tls/ca.crt;
  ssl_verify_client on;
  {{- end }}
  {{- end }}
upstreams.conf: |
  map "" $tls {
      default /etc/tls;
  }
  # A Service picks a pod for each connection, and a connection carries one call at a time.
  # None is reused for long, so new pods get calls at once, and a stopping pod gets none after 4 s.
  {{- range list "inference" "summarizer" "training" }}
  upstream {{ . }} {
      server {{ include "policylens.name" $ }}-{{ . }}:50051 max_fails=0;
      keepalive 64;
      keepalive_requests 50;
      keepalive_time 2s;
      keepalive_timeout 2s;
  }
  {{- end }}
{{- end }}

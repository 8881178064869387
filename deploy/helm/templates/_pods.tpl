{{/* What every pod's spec has. Takes the root, its component's name and that component's values. */}}
{{- define "policylens.pod" -}}
{{- $root := first . -}}
serviceAccountName: {{ include "policylens.name" $root }}
automountServiceAccountToken: false
enableServiceLinks: false  # they would set POLICYLENS_PORT to a URL
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "policylens.selector" (initial .) | nindent 8 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* What every container has. Takes its component's values. */}}
{{- define "policylens.container" -}}
{{- $resources := deepCopy .resources -}}
{{- with .gpus }}{{ $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" .)) }}{{ end -}}
resources: {{- toYaml $resources | nindent 2 }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root, a kind of probe and its port. */}}
{{- define "policylens.probes" -}}
{{- $probe := printf "%s: {port: %d}, timeoutSeconds: %d" (index . 1) (last .) (int (first .).Values.probes.timeoutSeconds) -}}
readinessProbe: { {{- $probe }}, periodSeconds: 5}
livenessProbe: { {{- $probe }}, periodSeconds: 20}
{{- end }}

{{/* Takes the root and one of cpu, gpu and train. */}}
{{- define "policylens.image" -}}
{{- $root := first . -}}
{{- $repository := required "set image.repository to where you pushed the images" $root.Values.image.repository -}}
image: "{{ $repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}-{{ last . }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
{{- end }}

{{- $values := .Values.workers }}
{{- if $values.followers }}
{{- if $values.autoscaling.enabled }}
{{- fail "workers.autoscaling cannot be used with workers.followers: a new worker would have none" }}
{{- end }}
{{- $workers := print (include "policylens.name" .) "-workers" }}
{{- range $worker := until (int $values.replicas) }}
{{- $this := list $ (print "followers-" $worker) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "policylens.metadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.followers }}
  serviceName: {{ $workers }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "policylens.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "policylens.selector" $this | nindent 8 }}
        policylens/follower: "true"
      {{- with $values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "policylens.pod" (append $this $values) | nindent 6 }}
      terminationGracePeriodSeconds: 1  # the worker holds the checkpoints
      containers:
        - name: follower  # takes part in one job and exits, and is restarted for the next
          {{- include "policylens.image" (list $ "train") | nindent 10 }}
          {{- include "policylens.container" $values | nindent 10 }}
          command: [python, -m, policylens_server.training.trainer]
          args: ["tcp://{{ $workers }}-{{ $worker }}.{{ $workers }}:29500"]
          env:
            - {name: OMP_NUM_THREADS, value: "1"}
            {{- with $.Values.envPackages }}
            - {name: POLICYLENS_ENV_PACKAGES, value: {{ join "," . | quote }}}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
{{- end }}
{{- end }}

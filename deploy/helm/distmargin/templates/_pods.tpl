{{/* What pods share. Unless it says otherwise, a template here takes (list $ component). */}}

{{- define "distmargin.podMetadata" -}}
labels: {{- include "distmargin.componentLabels" . | nindent 2 }}
{{- with (first .).Values.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Every pod's security, and the placement that the values give this component. */}}
{{- define "distmargin.pod" -}}
{{- $values := (first .).Values -}}
automountServiceAccountToken: false
{{- /* A Service named dask-... would otherwise set variables that Dask reads as settings. */}}
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (get $values (last .)) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "distmargin.container" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
name: {{ last . }}
image: {{ print $image.repository ":" ($image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The size of /tmp, which is the storage that the pod requests. Empty if it requests none. */}}
{{- define "distmargin.scratch" -}}
{{- $resources := (get (first .).Values (last .)).resources | default dict -}}
{{- $bounds := merge (dict) ($resources.requests | default dict) ($resources.limits | default dict) -}}
{{- get $bounds "ephemeral-storage" -}}
{{- end }}

{{/* The pod of the job, the scheduler or a worker, up to the end of its list of volumes. */}}
{{- define "distmargin.daskPod" -}}
{{- $root := first . -}}
{{ include "distmargin.pod" . }}
{{- with $root.Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
volumes:
  - name: tmp
    emptyDir: {{ with include "distmargin.scratch" . }}{sizeLimit: {{ quote . }}}{{ else }}{}{{ end }}
  - {name: kernels, emptyDir: {}}
  - name: tls
    secret:
      secretName: {{ include "distmargin.tlsSecret" $root | quote }}
      defaultMode: 288 {{- /* 0440 */}}
      {{- /* Naming the keys makes Kubernetes report one that a user's Secret lacks. */}}
      items:
        - {key: ca.crt, path: ca.crt}
        - {key: tls.crt, path: tls.crt}
        - {key: tls.key, path: tls.key}
  {{- range $root.Values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* Its container, up to the end of its list of mounts. */}}
{{- define "distmargin.daskContainer" -}}
{{- $root := first . -}}
{{ include "distmargin.container" . }}
resources:
  {{- /* Quoted, because the DaskJob CRD takes quantities only as strings. */}}
  {{- range $bound, $quantities := (get $root.Values (last .)).resources }}
  {{ $bound }}:
    {{- range $name, $quantity := $quantities }}
    {{ quote $name }}: {{ quote $quantity }}
    {{- else }} {}
    {{- end }}
  {{- else }} {}
  {{- end }}
{{- with $root.Values.envFromSecrets }}
envFrom:
  {{- range . }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
{{- end }}
env: {{- include "distmargin.env" . | nindent 2 }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: kernels, mountPath: /var/cache/kernels}
  - {name: tls, mountPath: /etc/distmargin/tls, readOnly: true}
  {{- range $root.Values.volumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/*
A long task can keep a process from answering, so it is restarted only after ten silent minutes.
Takes whether it serves HTTP on loopback alone, where the kubelet's own request cannot reach.
*/}}
{{- define "distmargin.probes" -}}
{{- $check := "httpGet: {path: /health, port: http-health}" -}}
{{- if . -}}
  {{- $code := "import sys, http.client as h; c = h.HTTPConnection(sys.argv[1]); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)" -}}
  {{- $check = print "exec: " (toJson (dict "command" (list "python" "-S" "-c" $code "127.0.0.1:8787"))) -}}
{{- end -}}
startupProbe:
  {{ $check }}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
readinessProbe:
  {{ $check }}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
livenessProbe:
  {{ $check }}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 20
{{- end }}

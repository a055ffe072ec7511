{{/* The variables of the job, the scheduler or a worker. Takes (list $ component). */}}
{{- define "distmargin.env" -}}
{{- $root := first . -}}
{{- $component := last . -}}

{{- /* Defaults, which `env` may replace. The HTTP ports have no TLS, so they serve only /health. */ -}}
{{- $env := dict
  "HOME" "/tmp"
  "NUMBA_CACHE_DIR" "/var/cache/kernels"
  "PYTHONUNBUFFERED" "1"
  "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES" "['distributed.http.health']"
  "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES" "['distributed.http.health']"
-}}
{{- if and (eq $component "scheduler") $root.Values.scheduler.dashboard -}}
  {{- $routes := "['distributed.http.health', 'distributed.http.statics', 'distributed.http.scheduler.info', 'distributed.http.scheduler.json']" -}}
  {{- $_ := set $env "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES" $routes -}}
{{- end -}}
{{- with include "distmargin.scratch" . -}}
  {{- /* A pod that overfills /tmp is evicted, so distmargin and Dask may each spill under half. */ -}}
  {{- $units := dict "M" 1e6 "G" 1e9 "T" 1e12 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
  {{- $bytes := mulf 0.45 (regexFind "[0-9.]+" .) (get $units (regexFind "[MGT]i?" .)) | int64 | toString -}}
  {{- $_ := set $env "DISTMARGIN_SPILL_LIMIT" $bytes -}}
  {{- $_ := set $env "DASK_DISTRIBUTED__WORKER__MEMORY__MAX_SPILL" (print $bytes "B") -}}
{{- end -}}
{{- if eq $component "job" -}}
  {{- /* The scheduler's node may have to boot first. Workers keep Dask's 30 s, to notice a lost peer. */ -}}
  {{- $_ := set $env "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT" "10m" -}}
{{- end -}}

{{- $fixed := dict
  "DASK_SCHEDULER_ADDRESS" (printf "tls://%s-scheduler:8786" (include "distmargin.run" $root))
  "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION" "True"
  "DASK_DISTRIBUTED__COMM__TLS__CA_FILE" "/etc/distmargin/tls/ca.crt"
-}}
{{- if eq $component "job" -}}
  {{- $_ := set $fixed "JOB_OUTPUT" (include "distmargin.output" $root) -}}
{{- end -}}
{{- range list "CLIENT" "SCHEDULER" "WORKER" -}}
  {{- $_ := set $fixed (printf "DASK_DISTRIBUTED__COMM__TLS__%s__CERT" .) "/etc/distmargin/tls/tls.crt" -}}
  {{- $_ := set $fixed (printf "DASK_DISTRIBUTED__COMM__TLS__%s__KEY" .) "/etc/distmargin/tls/tls.key" -}}
{{- end -}}

{{- range $name, $value := $root.Values.env -}}
  {{- if or (hasKey $fixed $name) (has $name (list "POD_IP" "WORKER_CPU" "WORKER_MEMORY")) -}}
    {{- fail (printf "env.%s is set by the chart; remove it" $name) -}}
  {{- end -}}
  {{- $_ := set $env $name $value -}}
{{- end -}}

- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- if eq $component "worker" }}
{{- /* Kubernetes turns the quantities into whole CPUs, rounded up, and bytes. */}}
{{- range $name := list "cpu" "memory" }}
{{- $resources := $root.Values.worker.resources | default dict }}
{{- $bound := ternary "limits" "requests" (hasKey ($resources.limits | default dict) $name) }}
{{- if not (hasKey (get $resources $bound | default dict) $name) }}
  {{- fail (printf "worker.resources needs a request or a limit for %s, which sizes the worker" $name) }}
{{- end }}
- name: WORKER_{{ upper $name }}
  valueFrom: {resourceFieldRef: {resource: {{ $bound }}.{{ $name }}}}
{{- end }}
{{- end }}
{{- range $name, $value := merge $env $fixed }}
- name: {{ quote $name }}
  value: {{ include "distmargin.text" $value }}
{{- end }}
{{- end }}

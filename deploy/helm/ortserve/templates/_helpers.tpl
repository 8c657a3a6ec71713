{{/* A service's name has at most 63 characters, and the longest suffix takes 11. */}}
{{- define "ortserve.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (contains "ortserve" $name) }}{{ $name = printf "%s-ortserve" $name }}{{ end -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = printf "ortserve-%s" .Release.Name | replace "." "-" }}{{ end -}}
{{- $name | trunc 52 | trimAll "-" -}}
{{- end }}

{{- define "ortserve.selector" -}}
app.kubernetes.io/name: ortserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root, a suffix for the name, and optionally more labels. */}}
{{- define "ortserve.metadata" -}}
{{- $root := index . 0 -}}
{{- $labels := include "ortserve.selector" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- range slice . 2 }}{{ $labels = merge $labels . }}{{ end -}}
name: {{ print (include "ortserve.name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- toYaml $labels | nindent 2 }}
{{- end }}

{{- define "ortserve.keysSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-keys" (include "ortserve.name" .)) }}
{{- end }}

{{/* Prometheus puts this in the label "service" of all that it scrapes from the release. */}}
{{- define "ortserve.metricsService" -}}
{{ include "ortserve.name" . }}-metrics
{{- end }}

{{/* The demand that, added to the real one, asks for the warm spares. */}}
{{- define "ortserve.spareDemand" -}}
{{ mul .Values.autoscaling.warmSpares .Values.autoscaling.targetDemand }}
{{- end }}

{{/* By default an autoscaler at most doubles in a step. This policy spans the whole range. */}}
{{- define "ortserve.behavior" -}}
{{- $whole := dict "type" "Pods" "value" (int .Values.autoscaling.maxReplicas) "periodSeconds" 15 -}}
{{- $tenth := dict "type" "Percent" "value" 10 "periodSeconds" 60 -}}
{{- $up := dict "stabilizationWindowSeconds" 0 "policies" (list $whole) -}}
{{- $down := dict "stabilizationWindowSeconds" 300 "policies" (list $tenth) -}}
{{- mergeOverwrite (dict "scaleUp" $up "scaleDown" $down) .Values.autoscaling.behavior | toYaml -}}
{{- end }}

{{/* The server's settings that the rest of the chart depends on. */}}
{{- define "ortserve.ownSettings" -}}
inference_address: http://0.0.0.0:8080
management_address: http://0.0.0.0:8081
metrics_address: http://0.0.0.0:8082
enable_grpc_api: {{ .Values.grpc.enabled }}
grpc_inference_address: 0.0.0.0
grpc_inference_port: 7070
grpc_management_address: 0.0.0.0
grpc_management_port: 7071
state_dir: /var/lib/ortserve/state
shutdown_delay: {{ int .Values.shutdown.delaySeconds }}
disable_token_authorization: {{ not .Values.auth.enabled }}
{{- end }}

{{/* A setting as the server reads it. Helm itself would print a large number as 1e+07. */}}
{{- define "ortserve.settingText" -}}
{{- if kindIs "string" . }}{{ . }}
{{- else if kindIs "slice" . }}{{ join "," . }}
{{- else }}{{ toRawJson . }}
{{- end }}
{{- end }}

{{/* What the schema could refuse too, but not with the reason. */}}
{{- define "ortserve.check" -}}
{{- $config := .Values.config -}}
{{- $scaling := .Values.autoscaling -}}
{{- range $key, $_ := include "ortserve.ownSettings" . | fromYaml -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "The chart sets %s itself. Remove it from config, and see auth, grpc, shutdown and stateVolume." $key) -}}
  {{- end -}}
{{- end -}}
{{- range $key, $place := dict "inference_keys" "auth.existingSecret" "management_keys" "auth.existingSecret" "job_store" "jobStore.existingSecret" -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "config.%s would show a secret in the pod's arguments. Use %s." $key $place) -}}
  {{- end -}}
{{- end -}}
{{- if not (or $config.load_models $config.load_workflows $config.model_store $config.model_snapshot $config.enable_model_api) -}}
  {{- fail "There is nothing to serve. Set config.load_models, config.load_workflows, config.model_store or config.enable_model_api." -}}
{{- end -}}
{{- if and .Values.auth.existingSecret (not .Values.auth.enabled) -}}
  {{- fail "auth.existingSecret would have no effect, because auth.enabled is false." -}}
{{- end -}}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) -}}
  {{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas." -}}
{{- end -}}
{{- if and $scaling.warmSpares (eq $scaling.kind "none") -}}
  {{- fail "autoscaling.warmSpares needs autoscaling.kind hpa or keda." -}}
{{- end -}}
{{- if and $scaling.warmSpares (eq $scaling.kind "hpa") (not .Values.serviceMonitor.enabled) -}}
  {{- fail "With hpa, autoscaling.warmSpares is a rule for the Prometheus operator, and needs serviceMonitor.enabled." -}}
{{- end -}}
{{- end }}

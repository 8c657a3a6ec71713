{{- $scaling := .Values.autoscaling }}
{{- if eq $scaling.kind "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "ortserve.metadata" (list . "") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "ortserve.name" . | quote }}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: ortserve_demand
          selector:
            matchLabels:
              service: {{ include "ortserve.metricsService" . | quote }}
        # The total divided by this is the count, however many pods are still starting.
        target:
          type: AverageValue
          averageValue: {{ int $scaling.targetDemand | quote }}
  behavior: {{- include "ortserve.behavior" . | nindent 4 }}
{{- if $scaling.warmSpares }}
---
# An autoscaler cannot add to a metric, so the adapter's rule adds this constant.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ortserve.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  groups:
    - name: ortserve-spares
      rules:
        - record: ortserve:spare_demand
          expr: vector({{ include "ortserve.spareDemand" . }})
          labels:
            namespace: {{ .Release.Namespace | quote }}
            service: {{ include "ortserve.metricsService" . | quote }}
{{- end }}
{{- else if eq $scaling.kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "ortserve.metadata" (list . "") | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "ortserve.name" . | quote }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's own name for it has a prefix, and could pass 63 characters.
      name: {{ printf "%s-keda" (include "ortserve.name" .) | quote }}
      behavior: {{- include "ortserve.behavior" . | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "Set autoscaling.keda.serverAddress to the URL of your Prometheus." $scaling.keda.serverAddress | quote }}
        query: {{ printf "sum(ortserve_demand{namespace=%q,service=%q}) + %s" .Release.Namespace (include "ortserve.metricsService" .) (include "ortserve.spareDemand" .) | quote }}
        threshold: {{ int $scaling.targetDemand | quote }}
        # With no pod scraped, the count is held. By default KEDA would take that for no demand.
        ignoreNullValues: "false"
      {{- with $scaling.keda.authenticationRef }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}

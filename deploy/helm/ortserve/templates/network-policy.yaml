{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "ortserve.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "ortserve.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }, { port: 7070 }]
      {{- with .Values.networkPolicy.inferenceFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- /* A rule with no peers admits everyone, so an empty list leaves the whole rule out. */}}
    {{- with .Values.networkPolicy.managementFrom }}
    - ports: [{ port: 8081 }, { port: 7071 }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{ port: 8082 }]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  {{- include "ortserve.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type | quote }}
  selector: {{- include "ortserve.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8080, targetPort: inference }
    {{- if .Values.grpc.enabled }}
    - { name: grpc, port: 7070, targetPort: grpc-inference, appProtocol: kubernetes.io/h2c }
    {{- end }}
---
# The right to register a model is the right to run code, so no value exposes this one.
apiVersion: v1
kind: Service
metadata:
  {{- include "ortserve.metadata" (list . "-management") | nindent 2 }}
spec:
  type: ClusterIP
  selector: {{- include "ortserve.selector" . | nindent 4 }}
  ports:
    - { name: http, port: 8081, targetPort: management }
    {{- if .Values.grpc.enabled }}
    - { name: grpc, port: 7071, targetPort: grpc-management, appProtocol: kubernetes.io/h2c }
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ortserve.metadata" (list . "-metrics" (dict "app.kubernetes.io/component" "metrics")) | nindent 2 }}
spec:
  type: ClusterIP
  clusterIP: None
  selector: {{- include "ortserve.selector" . | nindent 4 }}
  ports:
    - { name: metrics, port: 8082, targetPort: metrics }

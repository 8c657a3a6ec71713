{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "ortserve.keysSecret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "ortserve.metadata" (list . "-keys") | nindent 2 }}
data:
  {{- range list "inference" "management" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
{{- end }}

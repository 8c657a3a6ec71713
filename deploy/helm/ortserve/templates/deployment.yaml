{{- include "ortserve.check" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ortserve.metadata" (list . "") | nindent 2 }}
spec:
  {{- /* Beside an autoscaler, a count here would undo its work at each upgrade. */}}
  {{- if eq .Values.autoscaling.kind "none" }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
  selector:
    matchLabels: {{- include "ortserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "ortserve.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.existing | default (include "ortserve.name" .) | quote }}
      automountServiceAccountToken: false
      # A service whose name starts with "ts-" would otherwise set TS_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: ortserve
          {{- $repository := required "Set image.repository to where you pushed the image of deploy/Dockerfile." .Values.image.repository }}
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy | quote }}
          workingDir: /var/lib/ortserve
          args:
            - serve
            {{- range $settings := list (include "ortserve.ownSettings" . | fromYaml) .Values.config }}
            {{- range $key, $value := $settings }}
            {{- if not (kindIs "invalid" $value) }}
            {{- /* The kubelet reads $(NAME) as a variable, and $$ as one $. */}}
            - {{ printf "--set=%s=%s" $key (include "ortserve.settingText" $value) | replace "$" "$$" | toJson }}
            {{- end }}
            {{- end }}
            {{- end }}
          env:
            - { name: HF_HOME, value: /var/lib/ortserve/huggingface }
            {{- if .Values.auth.enabled }}
            {{- range list "inference" "management" }}
            - name: TS_{{ upper . }}_KEYS
              valueFrom:
                secretKeyRef:
                  name: {{ include "ortserve.keysSecret" $ | quote }}
                  key: {{ . }}
            {{- end }}
            {{- end }}
            {{- with .Values.jobStore.existingSecret }}
            - name: TS_JOB_STORE
              valueFrom:
                secretKeyRef:
                  name: {{ quote . }}
                  key: {{ quote $.Values.jobStore.key }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .Values.aws.existingSecret .Values.envFrom }}
          envFrom:
            {{- with .Values.aws.existingSecret }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
            {{- with .Values.envFrom }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - { name: inference, containerPort: 8080 }
            - { name: management, containerPort: 8081 }
            - { name: metrics, containerPort: 8082 }
            {{- if .Values.grpc.enabled }}
            - { name: grpc-inference, containerPort: 7070 }
            - { name: grpc-management, containerPort: 7071 }
            {{- end }}
          # Asked each second, so that a new replica takes requests as soon as it is warm.
          startupProbe:
            httpGet: { path: /ping, port: inference }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: {{ int .Values.startupSeconds }}
          readinessProbe:
            httpGet: { path: /ping, port: inference }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          # Patient, since restarting a pod that is only busy hands its load to the others.
          livenessProbe:
            httpGet: { path: /v2/health/live, port: inference }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          {{- $resources := deepCopy (.Values.resources | default dict) }}
          {{- if .Values.gpu.count }}
          {{- $_ := set $resources "limits" (set ($resources.limits | default dict) .Values.gpu.resource (int .Values.gpu.count)) }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /var/lib/ortserve }
            - { name: tmp, mountPath: /tmp }
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          {{- /* Helm merges maps, so the default is still there beside another kind of volume. */}}
          {{- omit .Values.stateVolume "emptyDir" | default .Values.stateVolume | toYaml | nindent 10 }}
        - { name: tmp, emptyDir: {} }
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: ortserve
spec:
  annotations:
    prometheus.kserve.io/port: "8082"
    prometheus.kserve.io/path: /metrics
  # Triton's runtime already takes "onnx" by default, so a service asks with "runtime: ortserve".
  supportedModelFormats:
    - { name: onnx, version: "1", autoSelect: false }
  protocolVersions: [v1, v2]
  containers:
    - name: kserve-container
      # An example. Build deploy/Dockerfile, and push it to a registry of your own.
      image: registry.example.com/ortserve:0.1.0
      workingDir: /var/lib/ortserve
      args:
        - serve
        - "{{.Name}}=/mnt/models"
        - --set=inference_address=http://0.0.0.0:8080
        - --set=metrics_address=http://0.0.0.0:8082
        - --set=enable_grpc_api=false
        - --set=shutdown_delay=10
        # KServe's gateway checks clients. The management port stays on the pod's loopback.
        - --disable-token-auth
      # KServe's own probe only connects, which succeeds before the model is warm.
      readinessProbe:
        httpGet: { path: /ping, port: 8080 }
        periodSeconds: 2
        timeoutSeconds: 5
      resources:
        requests: { cpu: "1", memory: 2Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: ortserve-state, mountPath: /var/lib/ortserve }
        - { name: ortserve-tmp, mountPath: /tmp }
  volumes:
    - { name: ortserve-state, emptyDir: {} }
    - { name: ortserve-tmp, emptyDir: {} }

image:
  # Required. Build deploy/Dockerfile, and push it to a registry of your own.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Keys of config.properties, such as load_models, model_store or memory_budget. A list becomes a
# comma list, and a map becomes JSON. Whoever can read the pod can read these.
config: {}

auth:
  # false turns tokens off, for a cluster whose gateway checks clients.
  enabled: true
  # A Secret with the entries "inference" and "management", each a comma list of keys. With none,
  # the chart makes one, and keeps its keys through upgrades.
  existingSecret: ""

# A Secret that holds the postgres:// URL of job_store, through which replicas share their state.
jobStore:
  existingSecret: ""
  key: url

# A Secret of AWS_* variables, such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_REGION.
aws:
  existingSecret: ""

# Only while autoscaling.kind is none.
replicas: 1

autoscaling:
  # none, hpa or keda
  kind: none
  minReplicas: 1
  maxReplicas: 50
  # The requests, running and waiting, that one replica should hold.
  targetDemand: 32
  # Replicas beyond those that the demand needs.
  warmSpares: 0
  # Laid over the chart's own: up in one step, and after 5 minutes down by a tenth each minute.
  behavior: {}
  keda:
    # The Prometheus that scrapes the pods.
    serverAddress: ""
    # The name of a TriggerAuthentication, if that needs one.
    authenticationRef: ""

serviceMonitor:
  enabled: false
  interval: 10s
  # What your Prometheus selects monitors and rules by.
  labels: {}

# The server takes its CPU budget from the limit.
resources:
  requests: { cpu: 2, memory: 2Gi }
  limits: { cpu: 2, memory: 2Gi }

gpu:
  # For each replica. It needs an image of the cuda target.
  count: 0
  resource: nvidia.com/gpu

# Seconds that a pod may take to download its models and warm them.
startupSeconds: 600

shutdown:
  # Seconds that a stopping pod still takes requests, while balancers learn that it is going.
  delaySeconds: 10
  # Seconds that it then has to answer them. The grace period is the sum.
  drainSeconds: 120

disruptionBudget:
  enabled: true
  # A count or a percentage, which is rounded up.
  maxUnavailable: 10%

grpc:
  enabled: true

# For the inference ports. The management and metrics ports have ClusterIP services of their own.
service:
  type: ClusterIP
  annotations: {}

# To the HTTP inference port only.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

# Each list holds NetworkPolicy peers.
networkPolicy:
  enabled: false
  # If empty, anyone.
  inferenceFrom: []
  # If empty, nobody. The default is the pods of this namespace.
  managementFrom:
    - podSelector: {}
  # If empty, nobody. The default is the pods of any namespace.
  metricsFrom:
    - namespaceSelector: {}

serviceAccount:
  # With none, the chart makes one with these annotations, such as for a cloud role.
  existing: ""
  annotations: {}

# The volume for state_dir and HF_HOME. Pods cannot share one.
stateVolume:
  emptyDir: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }

securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }

# These go into the pod as they are.
env: []
envFrom: []
volumes: []
volumeMounts: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
runtimeClassName: ""

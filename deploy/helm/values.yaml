image:
  # Required. Build deploy/Dockerfile, and push it where the cluster can pull it.
  repository: ""
  # Unset, the chart's appVersion, with -cuda if there are GPUs.
  tag: ""
  pullSecrets: []

replicas: 1
# Clients go on to the very pod that has their session. Turn it off, with one replica, if they can't
# reach pods by name, as through `kubectl port-forward`.
scaleOut: true
# It only ever adds replicas, as removing one would end its sessions.
autoscaling:
  enabled: false
  maxReplicas: 4
  cpuPercent: 70

resources:
  requests:
    cpu: "2"
  limits:
    # Required, in Mi, Gi, M or G. --max-memory is three quarters of what is over 128Mi.
    memory: 8Gi
gpus: 0

security:
  # Off, anybody who can reach the pods may use them.
  enabled: true
  # A Secret with tls.crt, tls.key and tokens. Unset, the chart makes one, and another for clients.
  existingSecret: ""
clusterDomain: cluster.local

networkPolicy:
  enabled: true
  # Who may connect. The default is every pod of this namespace.
  clients:
    - podSelector: {}
  # Who may read the metrics.
  scrapers:
    - namespaceSelector: {}

# It needs the Prometheus operator.
serviceMonitor:
  enabled: false
  labels: {}

drainSeconds: 20
# Further flags of `batchwire serve`, such as `max-sessions: 100`.
flags: {}

nodeSelector: {}
tolerations: []
affinity: {}

# sidecar: templates for your own pods, and an example app. daemonset: one daemon on each node.
mode: sidecar

# watch: metrics, alerts, smaps and history. As a sidecar it passes Pod Security `restricted`.
# capture: also traces and dumps, as root with capabilities. It needs `targets`.
profile: watch

image:
  repository: memwatchdog # None is published: see docs/kubernetes.md.
  tag: "" # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# As [[targets]] in config.example.toml. With none, the largest processes in sight are watched.
targets: []
#  - name: inference
#    comm: trtserver

# What the capture profile takes on alert, for targets that do not say.
capture: [blame, heap, core]

# Any other key of config.example.toml. The disk quotas are worked out from state.sizeLimit.
settings: {}
#  detect: {min_duration: 1h}

# More variables, for a secret such as MEMWATCHDOG_NOTIFY__WEBHOOK.
env: []

port: 19256

state:
  # History gets a tenth of it, up to 256Mi, and incidents seven tenths. The rest is a margin,
  # because a volume over its limit evicts the pod. By default 512Mi, or 4Gi to capture.
  sizeLimit: ""

# By default a request of 10m and 64Mi, and a limit of 192Mi, or 768Mi to capture.
resources: {}

sidecar:
  native: auto # An init container with restartPolicy Always; auto means from Kubernetes 1.29.
  # The watch profile must have the app's user and group. null takes them from the pod.
  runAsUser: null
  runAsGroup: null

example:
  enabled: auto # auto means when this chart is installed by itself, and not as a dependency.
  args: [--leak, --rate, "1"]
  memoryLimit: 256Mi

daemonset:
  hostPath: /var/lib/memwatchdog # History outlives the pod there. "" uses an emptyDir.
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""

podMonitor: # Needs the Prometheus operator. It scrapes every port named `memwatchdog`.
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
dashboard: # A ConfigMap for Grafana's dashboard loader.
  enabled: false
  labels: {grafana_dashboard: "1"}

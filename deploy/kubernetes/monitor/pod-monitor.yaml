apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nearcache
spec:
  selector:
    matchLabels:
      nearcache: enabled
  # The alerts and the dashboard tell applications apart by `job`, which takes this label of the pod.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: nearcache-admin
      interval: 15s

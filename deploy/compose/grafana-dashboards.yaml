apiVersion: 1
providers:
  - name: nearcache
    type: file
    options: {path: /etc/grafana/dashboards}

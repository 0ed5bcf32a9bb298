# nearcache with Redis, some traffic, Prometheus and Grafana: docker compose -f deploy/compose/compose.yaml up --build
# Nothing here has a password, so every port is published on loopback only.
name: nearcache

services:
  redis:
    image: redis:8
    command: [redis-server, --save, ""]

  nearcache:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    environment:
      NEARCACHE_UPSTREAM__URL: redis://redis:6379
      NEARCACHE_LISTEN__ADDRESSES: 0.0.0.0:6380
      NEARCACHE_LISTEN__ALLOW_ANONYMOUS: "true"
      NEARCACHE_ADMIN__ADDRESS: 0.0.0.0:9380
    ports: ["127.0.0.1:6380:6380", "127.0.0.1:9380:9380"]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 15s
    depends_on: [redis]

  traffic:
    image: redis:8
    command:
      - sh
      - -c
      - |
        trap exit TERM
        while sleep 1; do
          redis-benchmark -h redis -q -c 1 -r 100 -n 5 SET product:__rand_int__ in-stock
          redis-benchmark -h nearcache -p 6380 -q -c 4 -r 100 -n 1000 GET product:__rand_int__
        done >/dev/null
    depends_on: [nearcache]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/nearcache.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/nearcache.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/nearcache.json:ro
    depends_on: [prometheus]

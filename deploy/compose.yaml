# Prometheus and Grafana for a daemon on this machine: docker compose -f deploy/compose.yaml up
# They share the host's network to reach its loopback address, and listen only there themselves.
name: memwatchdog

services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
      - --web.listen-address=127.0.0.1:9090
      - --web.user-assets=/usr/share/memwatchdog # The alerts' runbook_url leads there.
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - ../docs/alerts.md:/usr/share/memwatchdog/alerts.md:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/memwatchdog.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/memwatchdog.json:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:

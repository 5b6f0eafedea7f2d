apiVersion: 1
providers:
  - name: memwatchdog
    folder: memwatchdog
    type: file
    options:
      path: /etc/grafana/dashboards

apiVersion: 1
providers:
  - name: memwatchdog
    folder: Memory leaks # Grafana before 11.3 refuses a dashboard with its folder's name.
    type: file
    options:
      path: /etc/grafana/dashboards

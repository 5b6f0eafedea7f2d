apiVersion: 1
datasources:
  - name: Prometheus
    uid: memwatchdog-prometheus # The alert rules name it.
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    isDefault: true

apiVersion: 1
providers:
  - name: ebbtide
    type: file
    options:
      path: /var/lib/grafana/dashboards

# Scrapes every agent. Make the token with: shoal account create prometheus --role read
rule_files: [alerts.yml]
scrape_configs:
  - job_name: shoal
    scheme: https
    tls_config:
      ca_file: ca.pem
    authorization:
      credentials_file: prometheus.token
    static_configs:
      - targets: ["host-1:7440", "host-2:7440", "host-3:7440"]

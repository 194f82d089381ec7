global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ringbus
    static_configs:
      - targets:
          - report:4280
          - light:4280
          - heavy-1:4280
          - heavy-2:4280
          - heavy-gpu:4280 # down without the gpu profile
          - standby:4280

# A NATS cluster, workers for deploy/pipeline, sample data, Prometheus and Grafana. See docs/operations/stack.md.
#
#   docker compose up
#   docker compose --profile gpu up    # from a stopped stack
#
# A free partition goes to the first worker that asks, so depends_on decides who owns what. It also
# stops earlier stages before later ones, which leaves nothing between them.
name: ringbus

x-service: &service
  restart: on-failure
  cap_drop: [ALL]

x-nats: &nats
  <<: *service
  build: {context: ., target: nats}

x-worker: &worker
  <<: *service
  build: {context: ., target: worker}
  init: true               # reaps what an executor or a compiler leaves behind
  stop_grace_period: 30s   # a drain may take 25s
  environment: &servers
    NATS_URL: nats://nats-1:4222,nats://nats-2:4222,nats://nats-3:4222
  volumes:
    - ./deploy/pipeline:/pipeline:ro
    - kernels:/var/cache/ringbus

x-healthy: &healthy
  condition: service_healthy

# The heavy stage keeps no state, so a CPU may go on from what the GPU began, and the reverse.
x-heavy: &heavy
  <<: *worker
  command: run /pipeline/bearings.yaml --http 0.0.0.0:4280 --stage heavy --max-partitions 2
  depends_on:
    light: *healthy
    # With the gpu profile, that worker goes first and takes the whole stage. This one stands by.
    heavy-gpu: {<<: *healthy, required: false}

services:
  nats-1:
    <<: *nats
    command: --config /config/nats.conf --name nats-1
    volumes: ["./deploy/nats.conf:/config/nats.conf:ro", "nats-1:/data"]
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]

  nats-2:
    <<: *nats
    command: --config /config/nats.conf --name nats-2
    volumes: ["./deploy/nats.conf:/config/nats.conf:ro", "nats-2:/data"]
    ports: ["127.0.0.1:4223:4222"]

  nats-3:
    <<: *nats
    command: --config /config/nats.conf --name nats-3
    volumes: ["./deploy/nats.conf:/config/nats.conf:ro", "nats-3:/data"]
    ports: ["127.0.0.1:4224:4222"]

  report:
    <<: *worker
    command: run /pipeline/bearings.yaml --http 0.0.0.0:4280 --stage report
    depends_on: {nats-1: *healthy, nats-2: *healthy, nats-3: *healthy}

  light:
    <<: *worker
    command: run /pipeline/bearings.yaml --http 0.0.0.0:4280 --stage trend --stage summary
    depends_on: {report: *healthy}
    ports: ["127.0.0.1:4280:4280"] # its status page

  heavy-1: *heavy
  heavy-2: *heavy

  heavy-gpu:
    <<: *worker
    profiles: [gpu]
    build: {context: ., target: worker-cuda}
    command: run /pipeline/bearings.yaml --http 0.0.0.0:4280 --stage heavy --backend cuda
    depends_on: {light: *healthy}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  standby:
    <<: *worker
    command: run /pipeline/bearings.yaml --http 0.0.0.0:4280
    depends_on: {heavy-1: *healthy, heavy-2: *healthy}

  publisher:
    <<: *service
    build: {context: ., target: publisher}
    command: -http 127.0.0.1:4281
    environment: *servers
    depends_on: {standby: *healthy}

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody # owns /prometheus in the image
    command: >-
      --config.file /config/prometheus.yml --web.listen-address 0.0.0.0:9090
      --storage.tsdb.path /prometheus --storage.tsdb.retention.size 1GB
    volumes: ["./deploy/prometheus.yml:/config/prometheus.yml:ro", "./deploy/alerts.yml:/config/alerts.yml:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 2s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:12.1.1
    user: "472" # owns /var/lib/grafana in the image, where nothing needs keeping
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false" # so the default admin cannot get in
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/ringbus.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/ringbus.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/ringbus.yml:ro
      - ./deploy/grafana/dashboard.json:/dashboards/ringbus.json:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: {prometheus: *healthy}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 2s
      start_period: 1m

volumes:
  nats-1:
  nats-2:
  nats-3:
  kernels:
  prometheus:

# Prometheus alert rules for Ringbus. They depend on no job name.
groups:
  - name: ringbus
    rules:
      # A worker that is gone has no series, so no rule on a value can tell of it.
      - alert: RingbusNoWorkers
        expr: absent(ringbus_ready)
        for: 1m
        annotations: {summary: "No worker of any pipeline can be scraped."}
      - alert: RingbusPipelineAbsent
        expr: max by (pipeline) (max_over_time(ringbus_ready[1d])) unless max by (pipeline) (ringbus_ready)
        for: 1m
        annotations: {summary: "No worker of {{ $labels.pipeline }} is left."}
      - alert: RingbusWorkerDown
        expr: up == 0 and on (job, instance) max_over_time(ringbus_ready[1d])
        for: 1m
        annotations: {summary: "The worker at {{ $labels.instance }} does not answer."}

      - alert: RingbusWorkerNotReady
        expr: ringbus_ready == 0
        for: 5m
        annotations: {summary: "{{ $labels.instance }} is not ready. Its /ready says why."}
      - alert: RingbusPartitionWithoutOneOwner
        expr: sum by (pipeline, stage, partition) (ringbus_partition_owned) != 1
        for: 1m
        annotations: {summary: "{{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} runs on {{ $value }} workers."}

      - alert: RingbusRecordsDropped
        expr: increase(ringbus_records_dropped_total[5m]) > 0
        annotations: {summary: "{{ $labels.stage }} of {{ $labels.pipeline }} is losing records."}
      - alert: RingbusUnknownLoss
        expr: increase(ringbus_unknown_losses_total[5m]) > 0
        annotations: {summary: "{{ $labels.instance }} may have lost messages that it cannot count. Its log says why."}
      - alert: RingbusMessagesRefused
        expr: increase(ringbus_messages_refused_total[5m]) > 0
        annotations: {summary: "The server discards results of {{ $labels.instance }} for lack of a permission."}
      - alert: RingbusDeadLetters
        expr: increase(ringbus_records_dead_total[5m]) > 0
        annotations: {summary: "{{ $labels.stage }} of {{ $labels.pipeline }} is making dead letters."}

      - alert: RingbusFallingBehind
        expr: deriv(ringbus_lag_messages[5m]) > 0 and min_over_time(ringbus_lag_messages[5m]) > 0
        for: 5m
        annotations: {summary: "{{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} is falling behind."}
      - alert: RingbusLagUnknown
        expr: ringbus_lag_messages != ringbus_lag_messages # true only of NaN
        for: 1m
        annotations: {summary: "{{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} cannot read its log or a stream."}

      - alert: RingbusTimeHeldBack
        expr: ringbus_time_source_slowest == 1 and on (pipeline, stage, partition) ringbus_held_records > 0 unless changes(ringbus_watermark_seconds[5m]) > 0
        for: 5m
        annotations: {summary: "{{ $labels.stage }}/{{ $labels.partition }} of {{ $labels.pipeline }} holds records, and waits for {{ $labels.kind }} {{ $labels.source }}."}
      - alert: RingbusRecordsLate
        expr: increase(ringbus_records_late_total[5m]) > 0
        annotations: {summary: "Records of {{ $labels.kind }} {{ $labels.source }} come too late for {{ $labels.stage }} of {{ $labels.pipeline }}."}
      - alert: RingbusRecordsEarly
        expr: increase(ringbus_records_early_total[5m]) > 0
        annotations: {summary: "{{ $labels.stage }} of {{ $labels.pipeline }} is at its max_held, so records may be handled out of order."}

      - alert: RingbusStateTableNearlyFull
        expr: ringbus_kernel_keys / ringbus_kernel_max_keys > 0.9
        annotations: {summary: "Records with new keys will soon be dead letters in {{ $labels.kernel }} of {{ $labels.pipeline }}."}
      - alert: RingbusExecutorRestarted
        expr: increase(ringbus_executor_restarts_total[15m]) > 0
        annotations: {summary: "An executor of {{ $labels.stage }} of {{ $labels.pipeline }} hung, crashed or was reset."}
      - alert: RingbusDeviceUnhealthy
        expr: ringbus_device_health_ratio < 0.9
        for: 5m
        annotations: {summary: "{{ $labels.device }} at {{ $labels.instance }} is hot, throttled, short of memory or faulty."}

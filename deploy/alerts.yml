# Prometheus alert rules for Walrill. They expect the scrape job to be
# named "walrill". Set the thresholds to what your consumers can bear.
groups:
  - name: walrill
    rules:
      - alert: WalrillDown
        expr: up{job="walrill"} == 0 or walrill_host_alive == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No host on {{ $labels.instance }}: nothing is captured, and its databases keep their logs for it"

      - alert: WalrillLogFailing
        expr: walrill_log_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The log on {{ $labels.instance }} refuses appends: it is full, or its disk has failed"

      - alert: WalrillLogFilling
        expr: max without (consumer) (walrill_consumer_lag_bytes) / (walrill_log_max_disk_bytes > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A backlog fills {{ $value | humanizePercentage }} of the disk cap on {{ $labels.instance }}"

      # Unless the cap comes first, which the rule above watches.
      - alert: WalrillDiskFilling
        expr: >-
          predict_linear(walrill_log_free_disk_bytes[1h], 4 * 3600) < 0 and walrill_log_free_disk_bytes >= 0
          unless walrill_log_max_disk_bytes > 0 and walrill_log_max_disk_bytes - walrill_log_disk_bytes < walrill_log_free_disk_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the log's disk on {{ $labels.instance }} is full within four hours"

      - alert: WalrillSlowDisk
        expr: histogram_quantile(0.99, rate(walrill_log_sync_seconds_bucket[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }}"

      - alert: WalrillSourceFailing
        expr: walrill_source_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Source {{ $labels.source }} is failing; the status page says why"

      - alert: WalrillSourceNotRun
        expr: walrill_source_phase{phase="STOPPED"} == 1 and ignoring (source, phase) walrill_host_alive == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The host does not run source {{ $labels.source }}, whose database may be keeping changes for it. Run it, or see walrill source remove."

      - alert: WalrillBacklogLarge
        expr: walrill_source_backlog_bytes > 10 * 2^30 or walrill_source_backlog_rows > 1e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database of source {{ $labels.source }} keeps much for it; walrill status says how much"

      - alert: WalrillBacklogNearLimit
        expr: walrill_source_backlog_bytes / walrill_source_backlog_limit_bytes > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The slot of source {{ $labels.source }} holds {{ $value | humanizePercentage }} of max_slot_wal_keep_size, past which it is lost"

      - alert: WalrillTableHeldBack
        expr: walrill_source_tables_held_back > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Source {{ $labels.source }} does not capture every selected table. walrill status names them."

      - alert: WalrillTableHeld
        expr: walrill_consumer_tables_held > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.consumer }} does not keep every table up to date. walrill status names them."

      - alert: WalrillSourceBehind
        expr: walrill_source_lag_seconds > 300 and ignoring (phase) walrill_source_phase{phase="STREAMING"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is {{ $value | humanizeDuration }} behind its database"

      - alert: WalrillConsumerFailing
        expr: walrill_consumer_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Consumer {{ $labels.consumer }} is failing; the status page says why"

      - alert: WalrillConsumerBehind
        expr: walrill_consumer_lag_seconds > walrill_consumer_gather_seconds + 300 unless walrill_consumer_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} is {{ $value | humanizeDuration }} behind"

      # Whatever the cause, but for a snapshot, which may take hours, and a pause.
      - alert: WalrillDestinationStale
        expr: >-
          walrill_consumer_end_to_end_lag_seconds > walrill_consumer_gather_seconds + 900
          unless walrill_consumer_paused == 1
          unless ignoring (consumer, source, phase) walrill_source_phase{phase="SNAPSHOT"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The destination of {{ $labels.consumer }} lacks changes that were committed {{ $value | humanizeDuration }} ago"

      - alert: WalrillConsumerPaused
        expr: walrill_consumer_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} is still paused, and holds the log back. Run walrill consumer resume."

      - alert: WalrillConsumerFlapping
        expr: increase(walrill_consumer_mode_changes_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} keeps changing mode"

      - alert: WalrillDeadLetters
        expr: walrill_consumer_dead_letters > 0
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} has set {{ $value }} events aside"

      - alert: WalrillConfigRefused
        expr: walrill_config_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.process }} on {{ $labels.instance }} has refused its config file, which a restart would read as it is"

      - alert: WalrillArchiveFailing
        expr: walrill_archive_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The writer on {{ $labels.instance }} cannot write its archive, so nothing is delivered"

      - alert: WalrillArchiveBehind
        expr: walrill_archive_lag_seconds > 60 unless walrill_archive_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The archive of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind, and delivery waits for it"

      # With several archives, give the processes of each a label of their own. Only
      # "instance" and "pod" may differ within one.
      - alert: WalrillNoWriter
        expr: min without (instance, pod) (walrill_standby) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Every process of the archive stands by or is still restoring, so nothing is captured"

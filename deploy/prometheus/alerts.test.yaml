# `promtool test rules alerts.test.yaml`: each alert is quiet at a near miss, and then fires.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'smallhours_ready{instance="runner-1"}', values: 1x9 0 1x9 0x9}
    alert_rule_test:
      - {alertname: SmallhoursNotReady, eval_time: 11m}
      - alertname: SmallhoursNotReady
        eval_time: 23m
        exp_alerts:
          - exp_labels: {severity: page, instance: runner-1}
            exp_annotations:
              summary: runner-1 has lost its database, or has a broken loop.

  - interval: 1m
    input_series:
      - {series: 'smallhours_sweeper_alive', values: 1x20}
      - {series: 'smallhours_rpc_total{method="MintGrants", code="OK"}', values: 0x20}
      - {series: 'smallhours_runs_held', values: 0x9 stale}
    alert_rule_test:
      - {alertname: SmallhoursServiceGone, eval_time: 9m}
      - alertname: SmallhoursServiceGone
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: One of the three services has no replica that can be scraped.

  - interval: 1m
    input_series:
      - {series: 'smallhours_sweeper_alive{instance="new"}', values: 0x20}
      - {series: 'smallhours_sweeper_alive{instance="old"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: SmallhoursNoSweep, eval_time: 9m}
      - alertname: SmallhoursNoSweep
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: No sweeper is alive, so nothing fires.

  - interval: 1m
    input_series:
      - {series: 'smallhours_oldest_handoff_seconds', values: 0 90 0 30+60x9}
    alert_rule_test:
      - {alertname: SmallhoursHandoffsStuck, eval_time: 1m}
      - alertname: SmallhoursHandoffsStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Firings are not reaching the runner.

  - interval: 1m
    input_series:
      - {series: 'smallhours_firing_lateness_seconds_bucket{le="60"}', values: 0+50x60}
      - {series: 'smallhours_firing_lateness_seconds_bucket{le="120"}', values: 0+100x29 2900+50x30}
      - {series: 'smallhours_firing_lateness_seconds_bucket{le="300"}', values: 0+100x60}
      - {series: 'smallhours_firing_lateness_seconds_bucket{le="+Inf"}', values: 0+100x60}
    alert_rule_test:
      - {alertname: SmallhoursFiringsLate, eval_time: 29m}
      - alertname: SmallhoursFiringsLate
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: More than one run in twenty starts over two minutes late.

  - interval: 1m
    input_series:
      - {series: 'smallhours_runs_queued', values: 500x5 0 3x20}
    alert_rule_test:
      - {alertname: SmallhoursRunsQueued, eval_time: 15m}
      - alertname: SmallhoursRunsQueued
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: The queue of runs has not been empty for ten minutes.

  - interval: 1m
    input_series:
      - {series: 'smallhours_firings_total{outcome="missed"}', values: 0x9 1x9}
      - {series: 'smallhours_firings_total{outcome="succeeded"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: SmallhoursFiringsMissed, eval_time: 9m}
      - alertname: SmallhoursFiringsMissed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Occurrences passed their start-by time, and did not run.

  - interval: 1m
    input_series:
      - {series: 'smallhours_firings_total{outcome="failed"}', values: 0+1x29 30+10x30}
      - {series: 'smallhours_firings_total{outcome="succeeded"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: SmallhoursFiringsFailing, eval_time: 29m}
      - alertname: SmallhoursFiringsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: More than a quarter of firings fail. Ten failures in a row switch a schedule off.

  - interval: 1m
    input_series:
      - {series: 'smallhours_schedules_disabled_total{reason="FATIGUE"}', values: 0x9 2x9 9x9}
    alert_rule_test:
      - {alertname: SmallhoursSchedulesSwitchedOff, eval_time: 19m}
      - alertname: SmallhoursSchedulesSwitchedOff
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Failures have switched off more than five schedules in an hour.

  - interval: 1m
    input_series:
      - {series: 'smallhours_firing_holds', values: 1x70}
    alert_rule_test:
      - {alertname: SmallhoursFiringOnHold, eval_time: 59m}
      - alertname: SmallhoursFiringOnHold
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: Firing has been on hold for an hour.

  - interval: 1m
    input_series:
      - {series: 'smallhours_spent_micros_total{pool="purchased"}', values: 0+1000000x59 60000000+5000000x30}
    alert_rule_test:
      - {alertname: SmallhoursSpendingFast, eval_time: 59m}
      - alertname: SmallhoursSpendingFast
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations:
              summary: Runs have spent more than $100 in an hour.

  - interval: 1m
    input_series:
      - {series: 'smallhours_rpc_total{method="GetRun", code="INTERNAL"}', values: 0x9 1x9}
      - {series: 'smallhours_rpc_total{method="GetRun", code="NOT_FOUND"}', values: 0+9x20}
    alert_rule_test:
      - {alertname: SmallhoursInternalErrors, eval_time: 9m}
      - alertname: SmallhoursInternalErrors
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: ticket, method: GetRun}
            exp_annotations:
              summary: GetRun met a fault in Smallhours.

  - interval: 1m
    input_series:
      - {series: 'smallhours_webhook_attempts_total{outcome="failed"}', values: 0x9 20x9}
      - {series: 'smallhours_webhook_attempts_total{outcome="will_retry"}', values: 0+50x20}
    alert_rule_test:
      - {alertname: SmallhoursDeliveriesFailing, eval_time: 9m}
      - alertname: SmallhoursDeliveriesFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: More than ten webhook deliveries were given up on in an hour.

  - interval: 1m
    input_series:
      - {series: 'smallhours_certificate_expiry_timestamp_seconds{pod="tls"}', values: 605400x20}
      - {series: 'smallhours_certificate_expiry_timestamp_seconds{pod="plain"}', values: 0x20}
    alert_rule_test:
      - {alertname: SmallhoursCertificateExpiring, eval_time: 9m}
      - alertname: SmallhoursCertificateExpiring
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations:
              summary: A replica serves a certificate that expires within a week.

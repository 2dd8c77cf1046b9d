# Example rules for one deployment. Each has an entry in the runbook in docs/operations.md.
groups:
  - name: smallhours
    rules:
      - alert: SmallhoursNotReady
        expr: smallhours_ready == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} has lost its database, or has a broken loop."

      - alert: SmallhoursServiceGone
        # Every scheduler has the first of these, every runner the second, and only grants the third.
        expr: >-
          absent(smallhours_sweeper_alive)
          or absent(smallhours_runs_held)
          or absent(smallhours_rpc_total{method="MintGrants"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: One of the three services has no replica that can be scraped.

      - alert: SmallhoursNoSweep
        expr: max(smallhours_sweeper_alive) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No sweeper is alive, so nothing fires.

      - alert: SmallhoursHandoffsStuck
        expr: max(smallhours_oldest_handoff_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Firings are not reaching the runner.

      - alert: SmallhoursFiringsLate
        expr: >-
          histogram_quantile(0.95,
            sum by (le) (rate(smallhours_firing_lateness_seconds_bucket[15m]))) > 120
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: More than one run in twenty starts over two minutes late.

      - alert: SmallhoursRunsQueued
        expr: max(smallhours_runs_queued) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: The queue of runs has not been empty for ten minutes.

      - alert: SmallhoursFiringsMissed
        expr: sum(increase(smallhours_firings_total{outcome="missed"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: Occurrences passed their start-by time, and did not run.

      - alert: SmallhoursFiringsFailing
        expr: >-
          sum(increase(smallhours_firings_total{outcome=~"failed|interrupted"}[30m])) > 10
          and sum(increase(smallhours_firings_total{outcome=~"failed|interrupted"}[30m]))
            > sum(increase(smallhours_firings_total[30m])) / 4
        labels: {severity: page}
        annotations:
          summary: More than a quarter of firings fail. Ten failures in a row switch a schedule off.

      - alert: SmallhoursSchedulesSwitchedOff
        expr: sum(increase(smallhours_schedules_disabled_total{reason="FATIGUE"}[1h])) > 5
        labels: {severity: ticket}
        annotations:
          summary: Failures have switched off more than five schedules in an hour.

      - alert: SmallhoursFiringOnHold
        expr: max(smallhours_firing_holds) > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: Firing has been on hold for an hour.

      - alert: SmallhoursSpendingFast
        expr: sum(increase(smallhours_spent_micros_total[1h])) / 1e6 > 100
        labels: {severity: page}
        annotations:
          summary: Runs have spent more than $100 in an hour.

      - alert: SmallhoursInternalErrors
        expr: sum by (method) (increase(smallhours_rpc_total{code="INTERNAL"}[10m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.method }} met a fault in Smallhours."

      - alert: SmallhoursDeliveriesFailing
        expr: sum(increase(smallhours_webhook_attempts_total{outcome="failed"}[1h])) > 10
        labels: {severity: ticket}
        annotations:
          summary: More than ten webhook deliveries were given up on in an hour.

      - alert: SmallhoursCertificateExpiring
        expr: min(smallhours_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        labels: {severity: ticket}
        annotations:
          summary: A replica serves a certificate that expires within a week.

groups:
  - name: ortserve
    rules:
      - alert: OrtserveDown
        expr: up{job=~".*ortserve.*"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."

      - alert: OrtserveRequestsFailing
        expr: |
          sum by (job, model_name) (rate(ortserve_requests_total{outcome="failed"}[5m]))
            / sum by (job, model_name) (rate(ortserve_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model_name }} fails {{ $value | humanizePercentage }} of its requests. The log has the causes."

      - alert: OrtserveOverloaded
        expr: |
          sum by (job, model_name) (rate(ortserve_requests_total{outcome=~"refused|expired"}[5m]))
            / sum by (job, model_name) (rate(ortserve_requests_total[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model_name }} refuses or is too late for {{ $value | humanizePercentage }} of its requests. Add workers or replicas."

      - alert: OrtserveWorkflowFailing
        expr: |
          sum by (job, workflow_name) (rate(ortserve_workflow_runs_total{outcome=~"failed|refused|expired"}[5m]))
            / sum by (job, workflow_name) (rate(ortserve_workflow_runs_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.workflow_name }} does not finish {{ $value | humanizePercentage }} of its runs."

      - alert: OrtserveWorkersDying
        expr: sum by (job, model_name, cause) (increase(ortserve_workers_lost_total[15m])) > 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model_name }} keeps losing workers ({{ $labels.cause }}). See its lastWorkerLoss."

      - alert: OrtserveWorkerStuck
        expr: ortserve_workers{state="stuck"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A thread of {{ $labels.model_name }} on {{ $labels.instance }} cannot be ended. Restart it, and use process isolation."

      - alert: OrtserveJobsStalled
        # A single job may rightly run for long, so this asks that none is running either.
        expr: |
          sum by (job) (ortserve_jobs{status="queued"}) > 0
            and sum by (job) (ortserve_jobs{status="running"}) == 0
            and sum by (job) (increase(ortserve_jobs_finished_total[10m])) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Jobs wait, and none runs. Their model may be missing or without workers, or the database away.

      - alert: OrtserveAnswersLost
        expr: sum by (job, model_name, workflow_name) (increase(ortserve_undelivered_answers_total[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Connections end before {{ $labels.model_name }}{{ $labels.workflow_name }} has answered. Send long requests as jobs."

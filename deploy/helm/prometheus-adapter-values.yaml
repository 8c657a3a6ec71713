# Values for the prometheus-community/prometheus-adapter chart. This one rule serves every release
# of ortserve whose autoscaling.kind is hpa.
rules:
  external:
    - seriesQuery: 'ortserve_demand{namespace!="",service!=""}'
      resources:
        overrides:
          namespace: { resource: namespace }
      # With no pod scraped this is empty and not 0, so the autoscaler holds the count that it has.
      metricsQuery: >-
        sum(<<.Series>>{<<.LabelMatchers>>})
        + (max(ortserve:spare_demand{<<.LabelMatchers>>}) or vector(0))

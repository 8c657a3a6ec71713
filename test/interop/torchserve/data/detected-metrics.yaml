# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

a handler that reports metrics:
  status: 200
  phrase: ""
  headers:
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: measured
the default and the detected metrics:
  status: 200
  phrase: OK
  headers:
    content-type: text/plain; version=0.0.4; charset=utf-8
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  metrics:
    CPUUtilization:
      help: "Torchserve prometheus gauge metric with unit: Percent"
      type: gauge
      CPUUtilization{Hostname="<host>",Level="Host"}: <number>
    Calls:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Calls{Hostname="<host>",Level="Model",ModelName="meter"}: 4
    Colours:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Colours{Colour="red",Hostname="<host>",Level="Model",ModelName="meter"}: 2
    Depth:
      help: "Torchserve prometheus gauge metric with unit: items"
      type: gauge
      Depth{Hostname="<host>",Shelf="top"}: 4
    DiskAvailable:
      help: "Torchserve prometheus gauge metric with unit: Gigabytes"
      type: gauge
      DiskAvailable{Hostname="<host>",Level="Host"}: <number>
    DiskUsage:
      help: "Torchserve prometheus gauge metric with unit: Gigabytes"
      type: gauge
      DiskUsage{Hostname="<host>",Level="Host"}: <number>
    DiskUtilization:
      help: "Torchserve prometheus gauge metric with unit: Percent"
      type: gauge
      DiskUtilization{Hostname="<host>",Level="Host"}: <number>
    Full:
      help: "Torchserve prometheus gauge metric with unit: Percent"
      type: gauge
      Full{Hostname="<host>",Level="Model",ModelName="meter"}: 40
    Held:
      help: "Torchserve prometheus gauge metric with unit: Kilobytes"
      type: gauge
      Held{Hostname="<host>",Level="Model",ModelName="meter"}: 3
    MemoryAvailable:
      help: "Torchserve prometheus gauge metric with unit: Megabytes"
      type: gauge
      MemoryAvailable{Hostname="<host>",Level="Host"}: <number>
    MemoryUsed:
      help: "Torchserve prometheus gauge metric with unit: Megabytes"
      type: gauge
      MemoryUsed{Hostname="<host>",Level="Host"}: <number>
    MemoryUtilization:
      help: "Torchserve prometheus gauge metric with unit: Percent"
      type: gauge
      MemoryUtilization{Hostname="<host>",Level="Host"}: <number>
    PredictionTime:
      help: "Torchserve prometheus gauge metric with unit: ms"
      type: gauge
      PredictionTime{Hostname="<host>",Level="Model",ModelName="meter"}: <number>
    QueueTime:
      help: "Torchserve prometheus gauge metric with unit: Milliseconds"
      type: gauge
      QueueTime{Hostname="<host>",Level="Host"}: <number>
    Requests2XX:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Requests2XX{Hostname="<host>",Level="Host"}: <number>
    Requests4XX:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Requests4XX{Hostname="<host>",Level="Host"}: 1
    Rows:
      help: "Torchserve prometheus counter metric with unit: rows"
      type: counter
      Rows{Hostname="<host>",Level="Model",ModelName="meter"}: 10
    Spread:
      help: "Torchserve prometheus histogram metric with unit: Seconds"
      type: histogram
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.005"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.01"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.025"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.05"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.075"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.1"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.25"}: 0
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.5"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="0.75"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="1"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="2.5"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="5"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="7.5"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="10"}: 2
      Spread_bucket{Hostname="<host>",Level="Model",ModelName="meter",le="+Inf"}: 2
      Spread_count{Hostname="<host>",Level="Model",ModelName="meter"}: 2
      Spread_sum{Hostname="<host>",Level="Model",ModelName="meter"}: 0.6
    Unlisted:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Unlisted{Hostname="<host>",Level="Model",ModelName="meter"}: 2
    Wait:
      help: "Torchserve prometheus gauge metric with unit: Milliseconds"
      type: gauge
      Wait{Hostname="<host>",Level="Model",ModelName="meter"}: 12.5
    WorkerLoadTime:
      help: "Torchserve prometheus gauge metric with unit: Milliseconds"
      type: gauge
      WorkerLoadTime{Hostname="<host>",Level="Host",WorkerName="W-<worker 0>-meter_1.0"}: <number>
    WorkerThreadTime:
      help: "Torchserve prometheus gauge metric with unit: Milliseconds"
      type: gauge
      WorkerThreadTime{Hostname="<host>",Level="Host"}: <number>
    ts_inference_latency_microseconds:
      help: "Torchserve prometheus counter metric with unit: Microseconds"
      type: counter
      ts_inference_latency_microseconds{hostname="<host>",model_name="meter",model_version="default"}: <number>
      ts_inference_latency_microseconds{hostname="<host>",model_name="meter",model_version="1.0"}: <number>
    ts_inference_requests_total:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      ts_inference_requests_total{hostname="<host>",model_name="meter",model_version="default"}: 1
      ts_inference_requests_total{hostname="<host>",model_name="meter",model_version="1.0"}: 1
    ts_queue_latency_microseconds:
      help: "Torchserve prometheus counter metric with unit: Microseconds"
      type: counter
      ts_queue_latency_microseconds{hostname="<host>",model_name="meter",model_version="default"}: <number>
      ts_queue_latency_microseconds{hostname="<host>",model_name="meter",model_version="1.0"}: <number>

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
every metric of the file:
  status: 200
  phrase: OK
  headers: &headers1
    content-type: text/plain; version=0.0.4; charset=utf-8
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  metrics:
    Calls:
      help: "Torchserve prometheus counter metric with unit: count"
      type: counter
      Calls{Hostname="<host>",Level="Model",ModelName="meter"}: 4
    Colours:
      help: "Torchserve prometheus counter metric with unit: count"
      type: counter
      Colours{Colour="red",Hostname="<host>",Level="Model",ModelName="meter"}: 2
    Depth:
      help: "Torchserve prometheus gauge metric with unit: items"
      type: gauge
      Depth{Hostname="<host>",Shelf="top"}: 4
    Full:
      help: "Torchserve prometheus gauge metric with unit: percent"
      type: gauge
      Full{Hostname="<host>",Level="Model",ModelName="meter"}: 40
    Held:
      help: "Torchserve prometheus gauge metric with unit: kB"
      type: gauge
      Held{Hostname="<host>",Level="Model",ModelName="meter"}: 3
    Requests4XX:
      help: "Torchserve prometheus counter metric with unit: Count"
      type: counter
      Requests4XX{Hostname="<host>",Level="Host"}: 1
    Rows:
      help: "Torchserve prometheus counter metric with unit: rows"
      type: counter
      Rows{Hostname="<host>",Level="Model",ModelName="meter"}: 10
    Spread:
      help: "Torchserve prometheus histogram metric with unit: s"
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
    Wait:
      help: "Torchserve prometheus gauge metric with unit: ms"
      type: gauge
      Wait{Hostname="<host>",Level="Model",ModelName="meter"}: 12.5
two metrics by name:
  status: 200
  phrase: OK
  headers: *headers1
  metrics:
    Calls:
      help: "Torchserve prometheus counter metric with unit: count"
      type: counter
      Calls{Hostname="<host>",Level="Model",ModelName="meter"}: 4
    Wait:
      help: "Torchserve prometheus gauge metric with unit: ms"
      type: gauge
      Wait{Hostname="<host>",Level="Model",ModelName="meter"}: 12.5
a prefix of a name:
  status: 200
  phrase: OK
  headers: *headers1
  metrics: {}
GET /nowhere:
  status: 404
  phrase: Not Found
  headers: &headers2
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
GET /:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
OPTIONS /:
  status: 200
  phrase: OK
  headers: &headers3
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  api:
    openapi: 3.0.1
    title: TorchServe APIs
    version: 0.12.0
    operations:
      GET /metrics: metrics
GET /api-description:
  status: 200
  phrase: OK
  headers: *headers3
  api:
    openapi: 3.0.1
    title: TorchServe APIs
    version: 0.12.0
    operations:
      GET /metrics: metrics

# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

describe a stateful model:
  status: 200
  phrase: OK
  headers:
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    - modelName: totals
      modelVersion: "1.0"
      modelUrl: totals.mar
      runtime: python
      minWorkers: 1
      maxWorkers: 1
      batchSize: 3
      maxBatchDelay: 10
      responseTimeout: 120
      startupTimeout: 120
      maxRetryTimeoutInSec: 300
      clientTimeoutInMills: 0
      parallelType: ""
      parallelLevel: 0
      deviceType: cpu
      continuousBatching: false
      useJobTicket: false
      useVenv: false
      stateful: true
      sequenceMaxIdleMSec: 600000
      sequenceTimeoutMSec: 0
      maxNumSequence: 3
      maxSequenceJobQueueSize: 2
      loadedAtStartup: true
      workers:
        - id: <worker 0>
          startTime: <ISO time>
          status: READY
          memoryUsage: <integer>
          pid: <integer>
          gpu: false
          gpuUsage: N/A
      jobQueueStatus:
        remainingCapacity: 100
        pendingRequests: 0
open with no id:
  status: 200
  phrase: ""
  headers: &headers1
    ts_request_sequence_id: ts-seq-<uuid>
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    total: 1
    start: "true"
go on by the given id:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    total: 3
    start: null
open with an own id:
  status: 200
  phrase: ""
  headers: &headers2
    ts_request_sequence_id: a
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    total: 10
    start: null
open another:
  status: 200
  phrase: ""
  headers:
    ts_request_sequence_id: b
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    total: 100
    start: null
go on with the first:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    total: 20
    start: null
one sequence too many:
  status: 503
  phrase: Service Unavailable
  headers:
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "totals" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
open one that ends:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    total: 1
    start: null
end it:
  status: 200
  phrase: ""
  headers:
    ts_request_sequence_id: a
    ts_request_sequence_end: a
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    total: 3
    start: null
a two-way stream:
  code: OK
  messages:
    - prediction:
        json:
          total: 1
          start: null
    - prediction:
        json:
          total: 3
          start: null
a sequence by unary gRPC:
  failure: no answer
  messages: []
a two-way stream to an unknown model:
  code: UNKNOWN
  details: ""
  messages:
    - status:
        code: 13
        message: "Model not found: absent"
        details:
          - type_url: type.googleapis.com/google.rpc.ErrorInfo
            value:
              text: "

                6org.pytorch.serve.archive.model.ModelNotFoundException"
3 steps of continuous batching:
  status: 200
  phrase: ""
  headers: &headers3
    ts_stream_next: "true"
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    transfer-encoding: chunked
    connection: keep-alive
  text: "2 1 0 "
5 steps of continuous batching:
  status: 200
  phrase: ""
  headers: *headers3
  text: "4 3 2 1 0 "

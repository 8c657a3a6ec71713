# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

the flag outranks load_models:
  status: 200
  phrase: OK
  headers: &headers1
    content-type: application/json
    x-request-id: <uuid>
    access-control-allow-origin: https://app.example
    access-control-allow-methods: GET, POST
    access-control-allow-headers: X-Own
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    models:
      - modelName: acts
        modelUrl: acts.mar
      - modelName: echo
        modelUrl: echo.mar
a model named at start:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: echo
      modelVersion: "1.0"
      modelUrl: echo.mar
      runtime: python
      minWorkers: 1
      maxWorkers: 1
      batchSize: 1
      maxBatchDelay: 7
      responseTimeout: 55
      startupTimeout: 120
      maxRetryTimeoutInSec: 300
      clientTimeoutInMills: 0
      parallelType: ""
      parallelLevel: 0
      deviceType: cpu
      continuousBatching: false
      useJobTicket: false
      useVenv: false
      stateful: false
      sequenceMaxIdleMSec: 0
      sequenceTimeoutMSec: 0
      maxNumSequence: 0
      maxSequenceJobQueueSize: 0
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
        remainingCapacity: 9
        pendingRequests: 0
undecoded JSON:
  status: 200
  phrase: ""
  headers: &headers2
    x-request-id: <uuid>
    access-control-allow-origin: https://app.example
    access-control-allow-methods: GET, POST
    access-control-allow-headers: X-Own
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    body: bytearray b'{"a":1}'
undecoded text:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    body: bytearray b'words'
an undecoded file:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    data: bytearray b'[1]'
a request at the size limit:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    a: null
a request over the size limit:
  status: 413
  phrase: Request Entity Too Large
  headers: {}
  text: ""
CORS:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
CORS on an error:
  status: 404
  phrase: Not Found
  headers: &headers3
    content-type: application/json
    x-request-id: <uuid>
    access-control-allow-origin: https://app.example
    access-control-allow-methods: GET, POST
    access-control-allow-headers: X-Own
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
CORS from another origin:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
a handler's own CORS header:
  status: 200
  phrase: ""
  headers:
    access-control-allow-origin: "*"
    x-request-id: <uuid>
    access-control-allow-methods: GET, POST
    access-control-allow-headers: X-Own
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    access-control-allow-origin: "*"
register, for the models key:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "listed" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
settings from the models key:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    modelVersion: "1.0"
    minWorkers: 0
    maxWorkers: 0
    batchSize: 5
    maxBatchDelay: 100
    responseTimeout: 55
    startupTimeout: 120
    loadedAtStartup: false
register, for the config file:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "configured" Version: 1.0 registered with 1 initial workers'
settings from the config file:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    modelVersion: "1.0"
    minWorkers: 1
    maxWorkers: 1
    batchSize: 6
    maxBatchDelay: 7
    responseTimeout: 33
    startupTimeout: 120
    loadedAtStartup: false
register, for the call:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "called" Version: 1.0 registered with 1 initial workers'
settings from the call:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    modelVersion: "1.0"
    minWorkers: 1
    maxWorkers: 1
    batchSize: 8
    maxBatchDelay: 9
    responseTimeout: 33
    startupTimeout: 120
    loadedAtStartup: false
register, for a delay of 0:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "undelayed" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
settings from a delay of 0:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    modelVersion: "1.0"
    minWorkers: 0
    maxWorkers: 0
    batchSize: 2
    maxBatchDelay: 100
    responseTimeout: 120
    startupTimeout: 120
    loadedAtStartup: false
metrics with no metrics_mode:
  status: 200
  phrase: OK
  headers:
    content-type: text/plain; version=0.0.4; charset=utf-8
    x-request-id: <uuid>
    access-control-allow-origin: https://app.example
    access-control-allow-methods: GET, POST
    access-control-allow-headers: X-Own
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  metrics: {}
a result over the size limit:
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InternalServerException
    message: Worker died.

# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

register:
  code: OK
  messages:
    - msg:
        text: 'Model "cat" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register twice:
  code: UNKNOWN
  details: ""
  messages: []
register with settings:
  code: OK
  messages:
    - msg:
        text: 'Model "cat" Version: 2.0 registered with 1 initial workers'
register with no url:
  code: INVALID_ARGUMENT
  details: "Parameter url is required.

    org.pytorch.serve.http.BadRequestException"
  messages: []
register an absent file:
  code: NOT_FOUND
  details: "Model not found at: absent.mar

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
register a bad runtime:
  code: INVALID_ARGUMENT
  details: "Invalid RuntimeType value: cobol

    org.pytorch.serve.http.BadRequestException"
  messages: []
register one that cannot load:
  code: INTERNAL
  details: "Failed to start workers for model failing version: 1.0

    org.pytorch.serve.http.InternalServerException"
  messages: []
predict with no workers:
  code: INTERNAL
  details: 'Model "cat" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize

    InternalServerException.()'
  messages: []
list:
  code: OK
  messages:
    - msg:
        json:
          models:
            - modelName: acts
              modelUrl: acts.mar
            - modelName: cat
              modelUrl: first.mar
            - modelName: echo
              modelUrl: echo.mar
list a page:
  code: OK
  messages:
    - msg:
        json:
          nextPageToken: "2"
          models:
            - modelName: cat
              modelUrl: first.mar
list with no limit:
  code: OK
  messages:
    - msg:
        json:
          nextPageToken: "0"
          models: []
describe:
  code: OK
  messages:
    - msg:
        json:
          - modelName: cat
            modelVersion: "2.0"
            modelUrl: second.mar
            runtime: python
            minWorkers: 1
            maxWorkers: 1
            batchSize: 2
            maxBatchDelay: 3
            responseTimeout: 40
            startupTimeout: 50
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
            loadedAtStartup: false
            workers:
              - id: <worker 2>
                startTime: <ISO time>
                status: READY
                memoryUsage: <integer>
                pid: <integer>
                gpu: false
                gpuUsage: N/A
            jobQueueStatus:
              remainingCapacity: 100
              pendingRequests: 0
describe, customized:
  code: OK
  messages:
    - msg:
        json:
          - modelName: echo
            modelVersion: "1.0"
            modelUrl: echo.mar
            runtime: python
            minWorkers: 1
            maxWorkers: 1
            batchSize: 1
            maxBatchDelay: 100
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
              remainingCapacity: 100
              pendingRequests: 0
            customizedMetadata:
              described: echo
              inputs: []
describe an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
describe an unknown version:
  code: NOT_FOUND
  details: "Model version: 9.9 does not exist for model: cat

    org.pytorch.serve.archive.model.ModelVersionNotFoundException"
  messages: []
scale:
  code: OK
  messages:
    - msg:
        text: Processing worker updates...
scale and wait:
  code: OK
  messages:
    - msg:
        text: "Workers scaled to 1 for model: cat, version: 2.0"
scale to a maximum below the minimum:
  code: INVALID_ARGUMENT
  details: "max_worker cannot be less than min_worker.

    org.pytorch.serve.http.BadRequestException"
  messages: []
scale an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
set the default:
  code: OK
  messages:
    - msg:
        text: Default version successfully updated for model "cat" to "2.0"
predict the new default:
  code: OK
  messages:
    - prediction:
        text: cat at 2.0
set an unknown default:
  code: NOT_FOUND
  details: "Model version 9.9 does not exist for model cat

    org.pytorch.serve.archive.model.ModelVersionNotFoundException"
  messages: []
set the default of an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
unregister the default of two:
  code: UNKNOWN
  details: ""
  messages: []
unregister an unknown version:
  code: NOT_FOUND
  details: "Model version: 9.9 does not exist for model: cat

    org.pytorch.serve.archive.model.ModelVersionNotFoundException"
  messages: []
unregister an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
unregister a version:
  code: OK
  messages:
    - msg:
        text: Model "cat" unregistered
unregister with no version:
  code: OK
  messages:
    - msg:
        text: Model "cat" unregistered
Ping:
  code: OK
  messages:
    - health:
        json:
          status: Healthy
inputs:
  code: OK
  messages:
    - prediction:
        json:
          data: "bytearray b'{\"a\": 1}'"
          other: bytearray b'\xff'
no inputs:
  code: OK
  messages:
    - prediction:
        json: {}
a version:
  code: OK
  messages:
    - prediction:
        json:
          data: "bytearray b'{\"a\": 1}'"
          other: bytearray b'\xff'
an unknown version:
  code: INTERNAL
  details: "Model version: 9.9 does not exist for model: echo

    org.pytorch.serve.archive.model.ModelVersionNotFoundException"
  messages: []
an unknown model:
  code: INTERNAL
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
no model name:
  code: INTERNAL
  details: "Parameter model_name is required.

    BadRequestException.()"
  messages: []
text:
  code: OK
  messages:
    - prediction:
        text: plain, é and 猫
bytes:
  code: OK
  messages:
    - prediction:
        hex: 00ff10726177
dict:
  code: OK
  messages:
    - prediction:
        json:
          b: [ 1, 2.5, null ]
          a:
            nested: true
empty-text:
  code: OK
  messages:
    - {}
status 404 Lost:
  code: OK
  messages:
    - prediction:
        json:
          seen: [ 404, Lost ]
header X-Own=1:
  code: OK
  messages:
    - prediction:
        json:
          X-Own: "1"
value-error:
  code: UNAVAILABLE
  details: "Prediction failed

    org.pytorch.serve.http.InternalServerException"
  messages: []
memory-error:
  code: INTERNAL
  details: "Out of resources

    org.pytorch.serve.http.InternalServerException"
  messages: []
too-many:
  code: UNAVAILABLE
  details: "number of batch response mismatched

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 400:
  code: INVALID_ARGUMENT
  details: "refused: 400

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 401:
  code: UNAUTHENTICATED
  details: "refused: 401

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 403:
  code: PERMISSION_DENIED
  details: "refused: 403

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 404:
  code: NOT_FOUND
  details: "refused: 404

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 409:
  code: ABORTED
  details: "refused: 409

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 413:
  code: RESOURCE_EXHAUSTED
  details: "refused: 413

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 416:
  code: OUT_OF_RANGE
  details: "refused: 416

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 422:
  code: FAILED_PRECONDITION
  details: "refused: 422

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 429:
  code: RESOURCE_EXHAUSTED
  details: "refused: 429

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 499:
  code: CANCELLED
  details: "refused: 499

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 500:
  code: INTERNAL
  details: "refused: 500

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 501:
  code: UNIMPLEMENTED
  details: "refused: 501

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 503:
  code: UNAVAILABLE
  details: "refused: 503

    org.pytorch.serve.http.InternalServerException"
  messages: []
refuse 504:
  code: DEADLINE_EXCEEDED
  details: "refused: 504

    org.pytorch.serve.http.InternalServerException"
  messages: []
a stream of text:
  code: OK
  messages:
    - prediction:
        text: "one "
    - prediction:
        text: "two "
    - prediction:
        text: end
a stream of JSON:
  code: OK
  messages:
    - prediction:
        json:
          b: [ 1, 2.5, null ]
          a:
            nested: true
    - prediction:
        json:
          b: [ 1, 2.5, null ]
          a:
            nested: true
    - prediction:
        json:
          b: [ 1, 2.5, null ]
          a:
            nested: true
a stream from an unknown model:
  code: INTERNAL
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
a stream that fails at once:
  code: INVALID_ARGUMENT
  details: "refused: 400

    org.pytorch.serve.http.InternalServerException"
  messages: []
a stream that fails later:
  code: UNAVAILABLE
  details: "Prediction failed

    org.pytorch.serve.http.InternalServerException"
  messages:
    - prediction:
        text: "one "
a stream from a handler that sends none:
  code: INTERNAL
  details: "Worker died.

    org.pytorch.serve.http.InternalServerException"
  messages:
    - prediction:
        text: plain, é and 猫
the open protocol while it is off:
  code: UNIMPLEMENTED
  details: "Method not found: org.pytorch.serve.grpc.openinference.GRPCInferenceService/ServerLive"
  messages: []

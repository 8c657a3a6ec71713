# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

list no models:
  status: 200
  phrase: OK
  headers: &headers1
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    models: []
ping with no models:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
register with no workers:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "cat" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
describe with no workers:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: cat
      modelVersion: "1.0"
      modelUrl: first.mar
      runtime: python
      minWorkers: 0
      maxWorkers: 0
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
      loadedAtStartup: false
      workers: []
      jobQueueStatus:
        remainingCapacity: 100
        pendingRequests: 0
predict with no workers:
  status: 503
  phrase: Service Unavailable
  headers: &headers2
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "cat" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
predict a version with no workers:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "cat" Version 1.0" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
customized, with no workers:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "cat" has no worker to serve describe request. Please use scale workers API to add workers.
KServe readiness with no workers:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    name: cat
    ready: false
register twice:
  status: 409
  phrase: Conflict
  headers: *headers2
  json:
    code: 409
    type: ConflictStatusException
    message: Model version 1.0 is already registered for model cat
register with a worker:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "cat" Version: 2.0 registered with 1 initial workers'
register with every setting:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "tuned" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
describe every setting:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: tuned
      modelVersion: "1.0"
      modelUrl: first.mar
      runtime: python3
      minWorkers: 0
      maxWorkers: 0
      batchSize: 4
      maxBatchDelay: 25
      responseTimeout: 30
      startupTimeout: 40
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
      workers: []
      jobQueueStatus:
        remainingCapacity: 100
        pendingRequests: 0
register by JSON:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "posted" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register by JSON with no delay:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "undelayed" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
describe one with no delay:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: undelayed
      modelVersion: "1.0"
      modelUrl: first.mar
      runtime: python
      minWorkers: 0
      maxWorkers: 0
      batchSize: 1
      maxBatchDelay: -10000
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
      loadedAtStartup: false
      workers: []
      jobQueueStatus:
        remainingCapacity: 100
        pendingRequests: 0
register a tgz:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "packed" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register a stored zip:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "stored" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register a folder:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "unpacked" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register a download:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "fetched" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register a file URL:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "copied" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
register a download twice:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: Model file already exists fetched.mar
no url:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: BadRequestException
    message: Parameter url is required.
an empty url:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: empty url
an absent file:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found at: absent.mar"
a relative path:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Relative path is not allowed in url: ../models/first.mar"
a URL that is not allowed:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: Given URL http://<address>/other/fetched.mar does not match any allowed URL(s)
a download that fails:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: DownloadArchiveException
    message: "Failed to download archive from: http://<address>/allowed/absent.mar"
a bad runtime:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: BadRequestException
    message: "Invalid RuntimeType value: cobol"
a file that is no zip:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: InvalidModelException
    message: Model name is not defined.
a manifest that is unparsable:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: InvalidModelException
    message: Failed to parse signature.json.
a manifest that is modelless:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: InvalidModelException
    message: Model name is not defined.
a manifest that is nameless:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: InvalidModelException
    message: Model name is not defined.
bad JSON:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: JsonSyntaxException
    message: "java.io.EOFException: End of input at line 1 column 9 path $.url"
list:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    models:
      - modelName: cat
        modelUrl: first.mar
      - modelName: copied
        modelUrl: file://<folder>/remote/copied.mar
      - modelName: fetched
        modelUrl: http://<address>/allowed/fetched.mar
      - modelName: packed
        modelUrl: packed.tar.gz
      - modelName: posted
        modelUrl: first.mar
      - modelName: stored
        modelUrl: stored.mar
      - modelName: tuned
        modelUrl: first.mar
      - modelName: undelayed
        modelUrl: first.mar
      - modelName: unpacked
        modelUrl: unpacked
list ?limit=2:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "2"
    models:
      - modelName: cat
        modelUrl: first.mar
      - modelName: copied
        modelUrl: file://<folder>/remote/copied.mar
list ?limit=2&next_page_token=2:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "4"
    models:
      - modelName: fetched
        modelUrl: http://<address>/allowed/fetched.mar
      - modelName: packed
        modelUrl: packed.tar.gz
list ?limit=3&next_page_token=6:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "9"
    models:
      - modelName: tuned
        modelUrl: first.mar
      - modelName: undelayed
        modelUrl: first.mar
      - modelName: unpacked
        modelUrl: unpacked
list ?next_page_token=50:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    models: []
list ?limit=1&limit=2:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "1"
    models:
      - modelName: cat
        modelUrl: first.mar
list ?limit=0:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "0"
    models: []
list ?limit=-1&next_page_token=8:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    models:
      - modelName: unpacked
        modelUrl: unpacked
list ?limit=many&next_page_token=8:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    models:
      - modelName: unpacked
        modelUrl: unpacked
list /?limit=1&unknown=1:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "1"
    models:
      - modelName: cat
        modelUrl: first.mar
describe a version:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: cat
      modelVersion: "2.0"
      modelUrl: second.mar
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
      loadedAtStartup: false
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
describe all versions:
  status: 200
  phrase: OK
  headers: *headers1
  json: [ first.mar, second.mar ]
describe an unknown model:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
describe an unknown version:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: "Model version: 9.9 does not exist for model: cat"
predict the second version:
  status: 200
  phrase: ""
  headers: &headers3
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: cat at 2.0
set the default:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Default version successfully updated for model "cat" to "2.0"
predict the new default:
  status: 200
  phrase: ""
  headers: *headers3
  text: cat at 2.0
set an unknown default:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: Model version 9.9 does not exist for model cat
set the default of an unknown model:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
scale and wait:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: "Workers scaled to 2 for model: cat"
describe two workers:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - modelName: cat
      modelVersion: "2.0"
      modelUrl: second.mar
      runtime: python
      minWorkers: 2
      maxWorkers: 2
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
      loadedAtStartup: false
      workers:
        - id: <worker 0>
          startTime: <ISO time>
          status: READY
          memoryUsage: <integer>
          pid: <integer>
          gpu: false
          gpuUsage: N/A
        - id: <worker 1>
          startTime: <ISO time>
          status: READY
          memoryUsage: <integer>
          pid: <integer>
          gpu: false
          gpuUsage: N/A
      jobQueueStatus:
        remainingCapacity: 100
        pendingRequests: 0
scale a version down:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: "Workers scaled to 1 for model: cat, version: 2.0"
scale with no parameters:
  status: 202
  phrase: Accepted
  headers: *headers1
  json:
    status: Processing worker updates...
predict the first version:
  status: 200
  phrase: ""
  headers: *headers3
  text: cat at 1.0
scale with ignored parameters:
  status: 202
  phrase: Accepted
  headers: *headers1
  json:
    status: Processing worker updates...
scale to none:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: "Workers scaled to 0 for model: cat, version: 1.0"
predict after scaling to none:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "cat" Version 1.0" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
a maximum below the minimum:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: BadRequestException
    message: max_worker cannot be less than min_worker.
scale an unknown model:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
scale an unknown version:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: "Model version: 9.9 does not exist for model: cat"
a minimum that is no number:
  status: 202
  phrase: Accepted
  headers: *headers1
  json:
    status: Processing worker updates...
a switch that is no boolean:
  status: 202
  phrase: Accepted
  headers: *headers1
  json:
    status: Processing worker updates...
a negative minimum:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: IndexOutOfBoundsException
    message: Index -1 out of bounds for length 0
scale a model that cannot load:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: "Failed to start workers for model failing version: null"
register without waiting:
  status: 202
  phrase: Accepted
  headers: *headers1
  json:
    status: Processing worker updates...
customized:
  status: 200
  phrase: ""
  headers: *headers1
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
      loadedAtStartup: false
      workers:
        - id: <worker 4>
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
customized, not an object:
  status: 200
  phrase: ""
  headers: *headers1
  json: {}
unregister the default of two:
  status: 403
  phrase: Forbidden
  headers: *headers2
  json:
    code: 403
    type: InvalidModelVersionException
    message: Cannot remove default version for model cat
unregister one of two with no version:
  status: 403
  phrase: Forbidden
  headers: *headers2
  json:
    code: 403
    type: InvalidModelVersionException
    message: Cannot remove default version for model cat
unregister an unknown version:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: "Model version: 9.9 does not exist for model: cat"
unregister an unknown model:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
unregister a version:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Model "cat" unregistered
unregister the last version:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Model "cat" unregistered
predict after unregistering:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: cat"
unregister a download:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Model "fetched" unregistered
download it again:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: 'Model "fetched" Version: 1.0 registered with 0 initial workers. Use scale workers API to add workers for the model.'
OPTIONS /:
  status: 200
  phrase: OK
  headers: *headers1
  api:
    openapi: 3.0.1
    title: TorchServe APIs
    version: 0.12.0
    operations:
      OPTIONS /: apiDescription
      GET /models: listModels
      POST /models: registerModel
      GET /models/{model_name}: describeModel
      PUT /models/{model_name}: setAutoScale
      DELETE /models/{model_name}: unregisterModel
      GET /models/{model_name}/{model_version}: version_describeModel
      PUT /models/{model_name}/{model_version}: version_setAutoScale
      DELETE /models/{model_name}/{model_version}: version_unregisterModel
      PUT /models/{model_name}/{model_version}/set-default: setDefault
      GET /api-description: api-description
      GET /metrics: metrics
GET /api-description:
  status: 200
  phrase: OK
  headers: *headers1
  api:
    openapi: 3.0.1
    title: TorchServe APIs
    version: 0.12.0
    operations:
      OPTIONS /: apiDescription
      GET /models: listModels
      POST /models: registerModel
      GET /models/{model_name}: describeModel
      PUT /models/{model_name}: setAutoScale
      DELETE /models/{model_name}: unregisterModel
      GET /models/{model_name}/{model_version}: version_describeModel
      PUT /models/{model_name}/{model_version}: version_setAutoScale
      DELETE /models/{model_name}/{model_version}: version_unregisterModel
      PUT /models/{model_name}/{model_version}/set-default: setDefault
      GET /api-description: api-description
      GET /metrics: metrics
OPTIONS /models/echo:
  status: 200
  phrase: OK
  headers: *headers1
  api:
    openapi: 3.0.1
    title: "RESTful Management API for: echo"
    version: 0.12.0
    operations:
      GET /models/{model_name}: describeModel
      PUT /models/{model_name}: setAutoScale
      DELETE /models/{model_name}: unregisterModel
      GET /models/{model_name}/{model_version}: version_describeModel
      PUT /models/{model_name}/{model_version}: version_setAutoScale
      DELETE /models/{model_name}/{model_version}: version_unregisterModel
      PUT /models/{model_name}/{model_version}/set-default: setDefault
OPTIONS /models/absent:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
GET /:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
GET /nowhere:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
GET /ping:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
POST /predictions/echo:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
PUT /models:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
DELETE /models:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
POST /models/echo:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
PATCH /models/echo:
  status: 405
  phrase: Method Not Allowed
  headers: *headers2
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
GET /token?type=inference:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.

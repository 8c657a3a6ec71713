# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

"context: load":
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    request_ids: null
    request_processor: null
    request_id: null
    stopping_criteria: null
"context: name":
  status: 200
  phrase: ""
  headers: *headers1
  text: renamed
"context: manifest":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    createdOn: <archiver time>
    runtime: python
    model:
      modelName: inspector
      handler: inspector.py
      modelVersion: "2.5"
      configFile: model-config.yaml
    archiverVersion: 0.12.0
"context: config":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    batchSize: 3
    maxBatchDelay: 1
    handler:
      top: 2
      "true": true
    own: [ 1.5, null ]
"context: properties":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    model_dir: true
    gpu_id: null
    batch_size: 3
    server_name: MMS
    server_version: 0.12.0
    limit_max_image_pixels: true
"context: files":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    names: [ MAR-INF, helper.py, inspector.py, model-config.yaml ]
    on_path: true
    helper: from an extra file
"context: ids":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    all: "{0: '<uuid>'}"
    first: <uuid>
    beyond: null
    processors: 1
"context: untouched":
  status: 200
  phrase: ""
  headers: *headers1
  json:
    status: [ 200, null ]
    type: null
    headers: {}
    absent: null
    sequence: null
"context: sequence_keys":
  status: 200
  phrase: ""
  headers: *headers1
  json: [ ts_request_sequence_id, ts_request_sequence_start, ts_request_sequence_end ]
"context: lifetime":
  status: 200
  phrase: ""
  headers: *headers1
  json: [ true, kept, 10 ]
"context: no config file":
  status: 200
  phrase: ""
  headers: *headers1
  json: {}
a function beside a class:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    entry: handle
    calls: [ null, 1 ]
a named function:
  status: 200
  phrase: ""
  headers: *headers1
  text: other
/invocations with several models:
  status: 400
  phrase: Bad Request
  headers: &headers2
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 400
    type: BadRequestException
    message: Parameter model_name is required.
/invocations with the model in a form:
  status: 200
  phrase: ""
  headers: *headers1
  text: other
register with another handler:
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
    status: 'Model "swapped" Version: 1.0 registered with 1 initial workers'
the other handler:
  status: 200
  phrase: ""
  headers: *headers1
  text: other
load the ambiguous handler:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: "Failed to start workers for model ambiguous version: 1.0"
load the incomplete handler:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: "Failed to start workers for model incomplete version: 1.0"
load the failing handler:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: "Failed to start workers for model failing version: 1.0"
load the oversized handler:
  status: 507
  phrase: Insufficient Storage
  headers: *headers2
  json:
    code: 507
    type: InternalServerException
    message: "Failed to start workers for model oversized version: 1.0"
describe after a failed load:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: failing"

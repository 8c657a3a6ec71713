# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

with an id:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    id: mine
    model_name: single
    model_version: "3.0"
    outputs:
      - name: x
        datatype: INT64
        data: [ 1, 2, 3, 4 ]
        shape: [ 4 ]
with no id:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: x
        datatype: INT64
        data: [ 1, 2, 3, 4 ]
        shape: [ 4 ]
what the handler gets:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: show
        datatype: BYTES
        data: [ "{'name': 'show', 'datatype': 'INT32', 'shape': [2, 2], 'data': [[1, 2], [3, 4]]}" ]
        shape: [ 1 ]
each datatype:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: floats
        datatype: FP64
        data: [ 0.5, 2 ]
        shape: [ 2 ]
      - name: flags
        datatype: BOOL
        data: [ true, false ]
        shape: [ 2 ]
      - name: words
        datatype: BYTES
        data: [ first ]
        shape: [ 1 ]
nested data:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: show
        datatype: BYTES
        data: [ "{'name': 'show', 'datatype': 'INT64', 'shape': [4], 'data': [1, 2, 3, 4]}" ]
        shape: [ 1 ]
a wrong shape:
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
    type: InternalServerException
    message: Prediction failed
no inputs:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
explain:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: x
        datatype: INT64
        data: [ 1, 2, 3, 4 ]
        shape: [ 4 ]
JSON with no type:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    id: <uuid>
    model_name: single
    model_version: "3.0"
    outputs:
      - name: x
        datatype: INT64
        data: [ 1, 2, 3, 4 ]
        shape: [ 4 ]
a version:
  status: 501
  phrase: Not Implemented
  headers: *headers2
  json:
    error: Model versioning is not yet supported.
request 1 of a batch:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: number of batch response mismatched
request 2 of a batch:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: number of batch response mismatched
/v2:
  status: 200
  phrase: OK
  headers: &headers3
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    name: Torchserve
    version: 0.12.0
    extenstion: [ kserve, kubeflow ]
/v2/health/live:
  status: 200
  phrase: OK
  headers: *headers3
  json:
    live: true
/v2/health/ready:
  status: 200
  phrase: OK
  headers: *headers3
  json:
    ready: true
/v2/models/single/ready:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
ServerLive:
  code: OK
  messages:
    - live: true
ServerReady:
  code: OK
  messages:
    - ready: true
ServerMetadata:
  code: UNIMPLEMENTED
  details: Method org.pytorch.serve.grpc.openinference.GRPCInferenceService/ServerMetadata is unimplemented
  messages: []
ModelReady:
  code: OK
  messages:
    - ready: true
ModelReady of an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
ModelMetadata:
  code: OK
  messages:
    - name: single
      versions: [ "3.0" ]
ModelMetadata of an unknown model:
  code: NOT_FOUND
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []
ModelInfer:
  code: OK
  messages:
    - model_name: single
      model_version: "3.0"
      id: mine
      outputs:
        - name: x
          datatype: INT64
          shape: [ 2 ]
          contents:
            int64_contents: [ 1, 2 ]
ModelInfer of an unknown model:
  code: INTERNAL
  details: "Model not found: absent

    org.pytorch.serve.archive.model.ModelNotFoundException"
  messages: []

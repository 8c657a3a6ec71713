# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

predict:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    predictions: [ "{'data': [1, 2]}", "{'b64': 'aGk='}" ]
explain:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    explanations: [ "{'data': [1, 2]}", "{'b64': 'aGk='}" ]
on /predictions:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "{'data': [1, 2]}", "{'b64': 'aGk='}" ]
on /explanations:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    explanations: [ "{'data': [1, 2]}", "{'b64': 'aGk='}" ]
JSON with no type:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "{'data': [1, 2]}", "{'b64': 'aGk='}" ]
no instances:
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
    message: Invalid model predict output
not JSON:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
readiness:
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
    name: single
    ready: true
readiness of an unknown model:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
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

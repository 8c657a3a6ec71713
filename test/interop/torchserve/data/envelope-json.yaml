# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

instances:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    predictions: [ "[1, 2]", "'two'", "3.5" ]
base64 instances:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ b'hi', b'\xff' ]
a base64 field:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "{'image': b'hi', 'n': 1}" ]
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
    message: Prediction failed
an empty list:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
JSON with no type:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
on the KServe route:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "1" ]
explained:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "1" ]
request 1 of a batch:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "1", "2" ]
request 2 of a batch:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    predictions: [ "3" ]

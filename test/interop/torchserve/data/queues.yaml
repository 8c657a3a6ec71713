# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

the running request:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: let go
the waiting request:
  status: 200
  phrase: ""
  headers: *headers1
  json: 7
describe a full queue:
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
    remainingCapacity: 0
    pendingRequests: 1
a full queue:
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
    message: Model "short" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
a full queue, by version:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "short" Version 1.0" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
a full queue, by gRPC:
  code: INTERNAL
  details: 'Model "short" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize

    InternalServerException.()'
  messages: []
with a ticket:
  status: 200
  phrase: ""
  headers: *headers1
  text: let go
with no ticket:
  status: 503
  phrase: Service Unavailable
  headers: *headers2
  json:
    code: 503
    type: ServiceUnavailableException
    message: Model "ticketed" has no worker to serve inference request. Please use scale workers API to add workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds maxSequenceJobQueueSize
past the client timeout:
  failure: no answer
past the response timeout:
  status: 500
  phrase: Internal Server Error
  headers: *headers2
  json:
    code: 500
    type: InternalServerException
    message: Worker died.
after the response timeout:
  status: 200
  phrase: ""
  headers: *headers1
  json: 7

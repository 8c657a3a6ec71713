# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

JSON:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: "{'a': 1}"
bytes:
  status: 200
  phrase: ""
  headers: *headers1
  text: bytearray(b'raw')
no body:
  status: 200
  phrase: ""
  headers: *headers1
  text: bytearray(b'')
a data field:
  status: 200
  phrase: ""
  headers: *headers1
  text: bytearray(b'd')
neither field:
  status: 200
  phrase: ""
  headers: *headers1
  text: None
request 1 of a batch:
  status: 200
  phrase: ""
  headers: *headers1
  json: [ 1 ]
request 2 of a batch:
  status: 200
  phrase: ""
  headers: *headers1
  json: [ 2 ]

# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

text:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: plain, é and 猫
empty-text:
  status: 200
  phrase: ""
  headers: *headers1
  text: ""
bytes:
  status: 200
  phrase: ""
  headers: *headers1
  hex: 00ff10726177
bytearray:
  status: 200
  phrase: ""
  headers: *headers1
  text: mutable
dict:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    b: [ 1, 2.5, null ]
    a:
      nested: true
list:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    - 1
    - two
    - [ 3 ]
tuple:
  status: 200
  phrase: ""
  headers: *headers1
  json: [ 1, 2 ]
int:
  status: 200
  phrase: ""
  headers: *headers1
  json: 7
"true":
  status: 200
  phrase: ""
  headers: *headers1
  json: true
none:
  status: 200
  phrase: ""
  headers: *headers1
  json: null
accents:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    é: 猫 <&>
number-keys:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    "1": one
    "2.5": more
    "null": none
noisy:
  status: 200
  phrase: ""
  headers: *headers1
  text: heard
status 201:
  status: 201
  phrase: ""
  headers: *headers1
  json:
    seen: [ 201, "" ]
status 202 Taken In:
  status: 202
  phrase: Taken In
  headers: *headers1
  json:
    seen: [ 202, Taken In ]
status 302 Elsewhere:
  status: 302
  phrase: Elsewhere
  headers: *headers1
  json:
    seen: [ 302, Elsewhere ]
status 404 No Such Cat:
  status: 404
  phrase: No Such Cat
  headers: &headers2
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    seen: [ 404, No Such Cat ]
status 413:
  status: 413
  phrase: ""
  headers: *headers2
  json:
    seen: [ 413, "" ]
status 500:
  status: 500
  phrase: ""
  headers: *headers2
  json:
    seen: [ 500, "" ]
status 599 Own:
  status: 599
  phrase: Own
  headers: *headers2
  json:
    seen: [ 599, Own ]
processor:
  status: 201
  phrase: Made
  headers:
    x-made: yes
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    before: [ 200, null ]
    after: [ 201, Made ]
    header: yes
    headers:
      x-made: yes
    explain: "False"
    path: ""
content-type application/json:
  status: 200
  phrase: ""
  headers:
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    seen: application/json
content-type text/csv; charset=latin1:
  status: 200
  phrase: ""
  headers:
    content-type: text/csv; charset=latin1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    seen: text/csv; charset=latin1
header X-Score=0.5:
  status: 200
  phrase: ""
  headers:
    x-score: "0.5"
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    X-Score: "0.5"
header Content-Type=image/png:
  status: 200
  phrase: ""
  headers:
    content-type: image/png
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    Content-Type: image/png
header Cache-Control=private:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    Cache-Control: private
header x-request-id=theirs:
  status: 200
  phrase: ""
  headers: *headers1
  json:
    x-request-id: theirs
refuse 400:
  status: 400
  phrase: Bad Request
  headers: &headers3
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 400
    type: InternalServerException
    message: "refused: 400"
refuse 404:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: InternalServerException
    message: "refused: 404"
refuse 413:
  status: 507
  phrase: Insufficient Storage
  headers: *headers3
  json:
    code: 507
    type: InternalServerException
    message: "refused: 413"
refuse 429:
  status: 429
  phrase: Too Many Requests
  headers: *headers3
  json:
    code: 429
    type: InternalServerException
    message: "refused: 429"
refuse 503:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: "refused: 503"
refuse 599:
  status: 599
  phrase: Server Error (599)
  headers: *headers3
  json:
    code: 599
    type: InternalServerException
    message: "refused: 599"
default-refusal:
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InternalServerException
    message: refused
value-error:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
memory-error:
  status: 507
  phrase: Insufficient Storage
  headers: *headers3
  json:
    code: 507
    type: InternalServerException
    message: Out of resources
cuda-memory:
  status: 507
  phrase: Insufficient Storage
  headers: *headers3
  json:
    code: 507
    type: InternalServerException
    message: Out of resources
cuda-mention:
  status: 507
  phrase: Insufficient Storage
  headers: *headers3
  json:
    code: 507
    type: InternalServerException
    message: Out of resources
not-a-list:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Invalid model predict output
nothing:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Invalid model predict output
too-many:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: number of batch response mismatched
too-few:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: number of batch response mismatched
set:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Unsupported model output data type.
nested-bytes:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Unsupported model output data type.
stream text:
  status: 200
  phrase: ""
  headers: &headers4
    ts_stream_next: "true"
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    transfer-encoding: chunked
    connection: keep-alive
  text: one two end
stream bytes:
  status: 200
  phrase: ""
  headers: *headers4
  hex: 00ff1072617700ff1072617700ff10726177
stream int:
  status: 200
  phrase: ""
  headers: *headers4
  json: 777
stream-with-status:
  status: 206
  phrase: Pieces
  headers:
    ts_stream_next: "true"
    content-type: text/event-stream
    x-early: sent
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    transfer-encoding: chunked
    connection: keep-alive
  text: "data: 1\n\ndata: 2\n\n"
json-text:
  status: 200
  phrase: ""
  headers: *headers1
  text: '{"already": "json"}'
big-int:
  status: 200
  phrase: ""
  headers: *headers1
  text: "9223372036854775809"
floats:
  status: 200
  phrase: ""
  headers: *headers1
  text: "[1.0,1e-07,1e+22,-0.0]"
not-finite:
  status: 200
  phrase: ""
  headers: *headers1
  text: "[NaN,Infinity,-Infinity]"
stream list:
  status: 200
  phrase: ""
  headers: *headers4
  text: '[1,"two",[3]][1,"two",[3]][1,"two",[3]]'
batch-size, beside text:
  status: 200
  phrase: ""
  headers: *headers1
  json: 2
text, beside batch-size:
  status: 200
  phrase: ""
  headers: *headers1
  text: plain, é and 猫
status 404 Gone, beside header X-Own=1:
  status: 404
  phrase: Gone
  headers: *headers2
  json:
    seen: [ 404, Gone ]
header X-Own=1, beside status 404 Gone:
  status: 200
  phrase: ""
  headers:
    x-own: "1"
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    X-Own: "1"
status-for-all 418, beside int:
  status: 418
  phrase: All
  headers: *headers2
  text: everyone
int, beside status-for-all 418:
  status: 418
  phrase: All
  headers: *headers2
  json: 7
refuse 400, beside int:
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: InternalServerException
    message: "refused: 400"
int, beside refuse 400:
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: InternalServerException
    message: "refused: 400"
value-error, beside int:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
int, beside value-error:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Prediction failed
set, beside int:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Unsupported model output data type.
int, beside set:
  status: 503
  phrase: Service Unavailable
  headers: *headers3
  json:
    code: 503
    type: InternalServerException
    message: Unsupported model output data type.
stream-then-fail:
  status: 200
  phrase: ""
  headers: *headers4
  text: "one "
  failure: cut short
crash:
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InternalServerException
    message: Worker died.
after a crash:
  status: 200
  phrase: ""
  headers: *headers1
  json: 7
killed:
  json:
    type: InternalServerException
    message: Worker died.

# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

ping:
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
    status: Healthy
ping by POST:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
ping with a trailing slash:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
a caller's request id:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Healthy
the root:
  status: 405
  phrase: Method Not Allowed
  headers: &headers2
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
an unknown path:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
a management path:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
malformed HTTP:
  status: 400
  phrase: Bad Request
  headers: *headers2
  json:
    code: 400
    type: BadRequestException
    message: Invalid HTTP message.
predict by POST:
  status: 200
  phrase: ""
  headers: &headers3
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    body: "dict {'a': 1}"
predict by PUT:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
predict by GET:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
predict by DELETE:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
predict by PATCH:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/predictions/echo/:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/predictions/echo/1.0:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/predictions/echo/9.9:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: "Model version: 9.9 does not exist for model: echo"
/predictions/absent:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/predictions/absent/1.0:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/predictions/ECHO:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: ECHO"
/predictions:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
/predictions/echo?q=1:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/explanations/absent:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/explanations/echo/9.9:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelVersionNotFoundException
    message: "Model version: 9.9 does not exist for model: echo"
/invocations:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/invocations?model_name=echo&q=1:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    model_name: bytearray b'echo'
    q: bytearray b'1'
    body: "dict {'a': 1}"
/invocations?model_name=absent:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/models/echo/invoke?q=a%20b&r=c+d:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    q: bytearray b'a b'
    r: bytearray b'c d'
    body: "dict {'a': 1}"
/models/absent/invoke:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/echo/predict?q=1&q=2:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    q: bytearray b'2'
    body: "dict {'a': 1}"
/echo/predict?body=query:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/echo/1.0/predict?flag:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    flag: bytearray b''
    body: "dict {'a': 1}"
/absent/predict:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/v1/models/echo:predict:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/v1/models/absent:predict:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/v2/models/echo/infer:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
/v2/models/absent/infer:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
/v2/health/live while the protocol is off:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
the headers that /predictions/echo adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "False"
    url_path: ""
the headers that /predictions/echo/1.0/v1/chat adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "False"
    url_path: v1/chat
the headers that /explanations/echo adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "True"
    url_path: ""
the headers that /explanations/echo/1.0 adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "True"
    url_path: ""
the headers that /invocations adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: null
    url_path: null
the headers that /v1/models/echo:predict adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "False"
    url_path: null
the headers that /v1/models/echo:explain adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "True"
    url_path: null
the headers that /v2/models/echo/infer adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "False"
    url_path: null
the headers that /v2/models/echo/explain adds:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "True"
    url_path: null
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
      GET /ping: ping
      POST /v1/models/{model_name}:predict: predictions
      POST /v2/models/{model_name}/infer: predictions
      POST /predictions/{model_name}: predictions
      POST /predictions/{model_name}/{model_version}: version_predictions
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
      GET /ping: ping
      POST /v1/models/{model_name}:predict: predictions
      POST /v2/models/{model_name}/infer: predictions
      POST /predictions/{model_name}: predictions
      POST /predictions/{model_name}/{model_version}: version_predictions
      GET /api-description: api-description
      GET /metrics: metrics
OPTIONS /predictions/echo:
  status: 200
  phrase: OK
  headers: *headers1
  api:
    openapi: 3.0.1
    title: "RESTful API for: echo"
    version: 1.0.0
    operations:
      POST /prediction/echo: echo
      POST /v1/models/{model_name}:predict: echo
      POST /v2/models/{model_name}/infer: echo
OPTIONS /predictions/absent:
  status: 404
  phrase: Not Found
  headers: *headers2
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: absent"
a JSON object:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'z': [1, 2.5, None, True], 'a': 'é'}"
a JSON list:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: list [1, 2]
a JSON string:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: str 'word'
JSON null:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: NoneType None
JSON numbers:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: list [1.0, 1000.0, 9007199254740993, -0.0]
JSON with NaN:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: list [nan, inf]
JSON with a charset:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "dict {'a': 1}"
a JSON type in capitals:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "bytearray b'{\"a\": 1}'"
a type that ends in +json:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "bytearray b'{\"a\": 1}'"
bad JSON:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "bytearray b'{\"a\": '"
empty JSON:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b''
JSON with no type:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: "bytearray b'{\"a\": 1}'"
text:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: str 'héllo'
CSV:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: str '1,2\n3,4\n'
text that is not UTF-8:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b'\xff\x00A'
bytes:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b'\xff\x00A'
an image type:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b'\xff\x00A'
no body:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b''
a form:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'a b&c'
    other: bytearray b'\xc3\xa9'
a form with a repeated name:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'2'
a form with an empty value:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b''
    other: bytearray b'1'
an empty form:
  status: 200
  phrase: ""
  headers: *headers3
  json: {}
JSON sent as a form:
  status: 200
  phrase: ""
  headers: *headers3
  json: {}
multipart fields:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'\xc3\xa9'
    n: bytearray b'2'
a multipart field with a type:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'[1]'
a repeated part:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'2'
a file of bytes:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'\xff\x00A'
a file of JSON:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: "dict {'a': 1}"
a file of bad JSON:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'{'
a file of text:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: str 'words'
a file with no type:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data: bytearray b'words'
multipart with no boundary:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body: bytearray b'words'
a form and a query:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    q: bytearray b'1'
    data: bytearray b'a b&c'
    other: bytearray b'\xc3\xa9'
every header, with JSON:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    body:
      content-type: application/json
    explain: "False"
    x-show: headers
    Connection: keep-alive
    X-Mixed-Case: Value
    Host: <address>
    Content-Length: "2"
    Content-Type: application/json
    url_path: ""
every header, with a file:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data:
      content-type: text/plain
    explain: "False"
    x-show: headers
    Connection: keep-alive
    X-Mixed-Case: Value
    Host: <address>
    Content-Length: "112"
    Content-Type: multipart/form-data; boundary=edge
    url_path: ""
a form field's type:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    data:
      content-type: ""
a header in another case:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    X-Mixed: "1"
    x-mixed: null
a caller's explain header:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    explain: "False"
a caller's describe header:
  status: 200
  phrase: ""
  headers: *headers3
  json:
    described: echo
    inputs: [ body ]

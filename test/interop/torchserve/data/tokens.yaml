# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

predict with the key:
  status: 200
  phrase: ""
  headers: &headers3
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: cat at 1.0
predict with no key:
  status: 400
  phrase: Bad Request
  headers: &headers1
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with a wrong key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with the management key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with the API key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with no scheme:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with the scheme in lower case:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
ping with the key:
  status: 200
  phrase: OK
  headers: &headers2
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  json:
    status: Healthy
ping with no key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
an unknown path with no key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
an unknown path with the key:
  status: 404
  phrase: Not Found
  headers: *headers1
  json:
    code: 404
    type: ResourceNotFoundException
    message: Requested resource is not found, please refer to API document.
the API description with no key:
  status: 200
  title: TorchServe APIs
metrics with no key:
  status: 200
list with the key:
  status: 200
  phrase: OK
  headers: *headers2
  json:
    models:
      - modelName: cat
        modelUrl: cat.mar
list with no key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
list with the inference key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
workflows with no key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
a model named tokenizer:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authentication failed. Token either incorrect, expired, or not provided correctly
Predictions with the key:
  code: OK
  messages:
    - prediction:
        text: cat at 1.0
Predictions with no key:
  code: PERMISSION_DENIED
  details: Token Authorization failed. Token either incorrect, expired, or not provided correctly
  messages: []
Predictions with the management key:
  code: PERMISSION_DENIED
  details: Token Authorization failed. Token either incorrect, expired, or not provided correctly
  messages: []
Ping with no key:
  code: PERMISSION_DENIED
  details: Token Authorization failed. Token either incorrect, expired, or not provided correctly
  messages: []
ListModels with the key:
  code: OK
  messages:
    - msg:
        json:
          models:
            - modelName: cat
              modelUrl: cat.mar
ListModels with no key:
  code: PERMISSION_DENIED
  details: Token Authorization failed. Token either incorrect, expired, or not provided correctly
  messages: []
renew with the management key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authentication failed. Token either incorrect, expired, or not provided correctly
renew an unknown type:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authentication failed. Token either incorrect, expired, or not provided correctly
renew with no type:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authentication failed. Token either incorrect, expired, or not provided correctly
renew the inference key:
  status: 200
  phrase: OK
  headers: *headers2
  text: "\n"
predict with the old key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
predict with the new key:
  status: 200
  phrase: ""
  headers: *headers3
  text: cat at 1.0
list with the unchanged key:
  status: 200
  phrase: OK
  headers: *headers2
  json:
    models:
      - modelName: cat
        modelUrl: cat.mar
renew the management key:
  status: 200
  phrase: OK
  headers: *headers2
  text: "\n"
list with the old key:
  status: 400
  phrase: Bad Request
  headers: *headers1
  json:
    code: 400
    type: InvalidKeyException
    message: Token Authorization failed. Token either incorrect, expired, or not provided correctly
list with the new key:
  status: 200
  phrase: OK
  headers: *headers2
  json:
    models:
      - modelName: cat
        modelUrl: cat.mar

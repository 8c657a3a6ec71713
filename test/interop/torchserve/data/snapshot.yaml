# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

the restored default:
  status: 200
  phrase: ""
  headers: &headers1
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: cat at 2.0
the other restored version:
  status: 200
  phrase: ""
  headers: *headers1
  text: cat at 1.0
the restored models:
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
    models:
      - modelName: cat
        modelUrl: second.mar
the restored settings:
  status: 200
  phrase: OK
  headers: *headers2
  json:
    modelVersion: "2.0"
    minWorkers: 1
    maxWorkers: 1
    batchSize: 4
    maxBatchDelay: 100
    responseTimeout: 60
    startupTimeout: 120
    loadedAtStartup: false
register with the model API off:
  status: 405
  phrase: Method Not Allowed
  headers: &headers3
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
unregister with the model API off:
  status: 405
  phrase: Method Not Allowed
  headers: *headers3
  json:
    code: 405
    type: MethodNotAllowedException
    message: Requested method is not allowed, please refer to API document.
scale with the model API off:
  status: 202
  phrase: Accepted
  headers: *headers2
  json:
    status: Processing worker updates...
set a default with the model API off:
  status: 200
  phrase: OK
  headers: *headers2
  json:
    status: Default version successfully updated for model "cat" to "1.0"
a workflow with the model API off:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found in workflow store: absent.war"
RegisterModel with the model API off:
  code: PERMISSION_DENIED
  details: "Model API disabled

    org.pytorch.serve.archive.model.ModelException"
  messages: []
UnregisterModel with the model API off:
  code: PERMISSION_DENIED
  details: "Model API disabled

    org.pytorch.serve.archive.model.ModelException"
  messages: []

# TorchServe 0.12.0's answers. `npm run record:torchserve` writes this file.

list no workflows:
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
    workflows: []
register diamond:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow diamond has been registered and scaled successfully.
a diamond:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    echo: bytearray {"body":"bytearrayb'ABC'"}
    measure: bytearray {"length":3}
a diamond by PUT:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    echo: bytearray {"body":"bytearrayb'ABCD'"}
    measure: bytearray {"length":4}
a function node, called alone:
  status: 200
  phrase: ""
  headers: &headers2
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: keep-alive
  text: A
a model node, called alone:
  status: 200
  phrase: ""
  headers: *headers2
  json:
    body: bytearray b'a'
register lone:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow lone has been registered and scaled successfully.
JSON to the start node:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    body: "{'a': 1}"
text to the start node:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    body: "'words'"
a form to the start node:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    data: bytearray(b'1')
register forked:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow forked has been registered and scaled successfully.
several end nodes:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    measure:
      length: 3
    surroundings:
      name: forked__surroundings
      header: me
register retried:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow retried has been registered and scaled successfully.
a node that works at the second try:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    tries: 2
register judged:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow judged has been registered and scaled successfully.
a node's raise:
  status: 500
  phrase: Internal Server Error
  headers: &headers3
    content-type: application/json
    x-request-id: <uuid>
    pragma: no-cache
    cache-control: no-cache; no-store, must-revalidate, private
    expires: Thu, 01 Jan 1970 00:00:00 UTC
    connection: close
  json:
    code: 500
    type: InternalServerException
    message: Error executing judge
a node's refuse:
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InternalServerException
    message: Error executing judge
a node's status:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    odd: true
a node's header:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    fine: true
register acted:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow acted has been registered and scaled successfully.
a model node's text:
  status: 200
  phrase: OK
  headers: *headers1
  text: plain, é and 猫
a model node's bytes:
  status: 200
  phrase: OK
  headers: *headers1
  hex: 00ff10726177
a model node's value-error:
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InternalServerException
    message: Error executing acts
run an unknown workflow:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found: absent"
describe:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    - workflowName: diamond
      workflowUrl: diamond.war
      minWorkers: 1
      maxWorkers: 1
      batchSize: 2
      maxBatchDelay: 5
      workflowDag: "{shout=[echo, measure], echo=[join], measure=[join]}"
describe an unknown workflow:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found: absent"
list:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    workflows:
      - workflowName: acted
        workflowUrl: acted.war
      - workflowName: diamond
        workflowUrl: diamond.war
      - workflowName: forked
        workflowUrl: forked.war
      - workflowName: judged
        workflowUrl: judged.war
      - workflowName: lone
        workflowUrl: lone.war
      - workflowName: retried
        workflowUrl: retried.war
list a page:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    nextPageToken: "3"
    workflows:
      - workflowName: diamond
        workflowUrl: diamond.war
      - workflowName: forked
        workflowUrl: forked.war
list the node models:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    models:
      - modelName: acted__acts
        modelUrl: acts.mar
      - modelName: diamond__echo
        modelUrl: echo.mar
register twice:
  status: 409
  phrase: Conflict
  headers: *headers3
  json:
    code: 409
    type: ConflictStatusException
    message: Workflow lone is already registered.
no url:
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: BadRequestException
    message: Parameter url is required.
an absent file:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found in workflow store: absent.war"
a relative path:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Relative path is not allowed in url: ../workflows/lone.war"
a download that fails:
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: DownloadArchiveException
    message: "Failed to download archive from: http://<address>/absent.war"
a download under another name:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow mine has been registered and scaled successfully.
run the download:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    length: 3
"a spec: two-starts":
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: InvalidDAGException
    message: DAG should have only one start node
"a spec: self-loop":
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: InvalidDAGException
    message: Self loop exception
"a spec: cycle":
  status: 400
  phrase: Bad Request
  headers: *headers3
  json:
    code: 400
    type: InvalidDAGException
    message: Not a valid DAG
"a spec: unparsable":
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: InvalidWorkflowException
    message: Failed to parse yaml.
"a spec: missing-model":
  status: 500
  phrase: Internal Server Error
  headers: *headers3
  json:
    code: 500
    type: WorkflowException
    message: "Workflow missing-model has failed to register. Failures: [Workflow Node missing-model__gone failed to register. Details: Model not found at: absent.mar]"
unregister:
  status: 200
  phrase: OK
  headers: *headers1
  json:
    status: Workflow "diamond" unregistered
unregister an unknown workflow:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found: diamond"
run after unregistering:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: WorkflowNotFoundException
    message: "Workflow not found: diamond"
a node after unregistering:
  status: 404
  phrase: Not Found
  headers: *headers3
  json:
    code: 404
    type: ModelNotFoundException
    message: "Model not found: diamond__echo"

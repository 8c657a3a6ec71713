// Workflows of Python functions and Python models.

const defaults = { 'min-workers': 1, 'max-workers': 1, 'timeout-ms': 60_000 }
const functions = (dag) => ({ models: defaults, dag })

/** TorchServe puts the results of several nodes in the order in which they finish. */
function view(answer) {
  const entries = Object.entries(answer.json).sort(([a], [b]) => (a < b ? -1 : 1))
  return { ...answer, json: Object.fromEntries(entries) }
}

async function running({ inference, management }) {
  const run = (name, workflow, options) => inference(name, `POST /wfpredict/${workflow}`, options)
  const register = (name) => management(`register ${name}`, `POST /workflows?url=${name}.war`)

  await register('diamond')
  await run('a diamond', 'diamond', { body: 'abc', view })
  await inference('a diamond by PUT', 'PUT /wfpredict/diamond', { body: 'abcd', view })
  await inference('a function node, called alone', 'POST /predictions/diamond__shout', {
    body: 'a',
  })
  await inference('a model node, called alone', 'POST /predictions/diamond__echo', { body: 'a' })

  await register('lone')
  await run('JSON to the start node', 'lone', { json: { a: 1 } })
  await run('text to the start node', 'lone', { type: 'text/plain', body: 'words' })
  await run('a form to the start node', 'lone?q=1', {
    type: 'application/x-www-form-urlencoded',
    body: 'data=1',
  })

  await register('forked')
  await run('several end nodes', 'forked', { body: 'abc', headers: { 'x-caller': 'me' }, view })

  await register('retried')
  await run('a node that works at the second try', 'retried', { body: 'abc' })

  await register('judged')
  for (const body of ['raise', 'refuse', 'status', 'header']) {
    await run(`a node's ${body}`, 'judged', { body })
  }

  await register('acted')
  for (const body of ['text', 'bytes', 'value-error']) {
    await run(`a model node's ${body}`, 'acted', { body })
  }
  await run('run an unknown workflow', 'absent')
}

async function managing({ management, inference, downloads }) {
  const register = (name, query) => management(name, `POST /workflows?${query}`)
  await management('describe', 'GET /workflows/diamond')
  await management('describe an unknown workflow', 'GET /workflows/absent')
  await management('list', 'GET /workflows')
  await management('list a page', 'GET /workflows?limit=2&next_page_token=1')
  await management('list the node models', 'GET /models')

  await register('register twice', 'url=lone.war')
  await register('no url', 'workflow_name=x')
  await register('an absent file', 'url=absent.war')
  await register('a relative path', 'url=../workflows/lone.war')
  await register('a download that fails', `url=${downloads}/absent.war`)
  await register('a download under another name', `url=${downloads}/fetched.war&workflow_name=mine`)
  await inference('run the download', 'POST /wfpredict/mine', { body: 'abc' })
  for (const name of ['two-starts', 'self-loop', 'cycle', 'unparsable', 'missing-model']) {
    await register(`a spec: ${name}`, `url=${name}.war`)
  }

  await management('unregister', 'DELETE /workflows/diamond')
  await management('unregister an unknown workflow', 'DELETE /workflows/diamond')
  await inference('run after unregistering', 'POST /wfpredict/diamond')
  await management('a node after unregistering', 'GET /models/diamond__echo')
}

export const workflows = {
  models: { echo: { handler: 'echo.py' }, acts: { handler: 'acts.py' } },
  workflows: {
    diamond: {
      models: { ...defaults, 'batch-size': 2, 'max-batch-delay': 5, echo: { url: 'echo.mar' } },
      dag: { shout: ['echo', 'measure'], echo: ['join'], measure: ['join'] },
    },
    lone: functions({ show: [] }),
    forked: functions({ shout: ['measure', 'surroundings'] }),
    retried: functions({ second_try: [] }),
    judged: functions({ judge: [] }),
    acted: { models: { ...defaults, acts: { url: 'acts.mar' } }, dag: { acts: [] } },
    'two-starts': functions({ shout: ['join'], measure: ['join'] }),
    'self-loop': functions({ shout: ['shout'] }),
    cycle: functions({ shout: ['show'], show: ['join'], join: ['show'] }),
    unparsable: 'dag: [unclosed',
    'missing-model': { models: { gone: { url: 'absent.mar' } }, dag: { gone: [] } },
  },
  remoteWorkflows: { fetched: functions({ measure: [] }) },
  async calls(server) {
    await server.management('list no workflows', 'GET /workflows')
    await running(server)
    await managing(server)
  },
}

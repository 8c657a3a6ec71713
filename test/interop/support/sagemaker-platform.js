// Stands in for SageMaker, between a client of its runtime API and the containers.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { call } from '../../support/cli.js'

const isPassedOn = ([name]) => /^(content-type$|accept$|x-amzn-sagemaker-)/.test(name)
const passedOn = (headers) => Object.fromEntries(headers.filter(isPassedOn))

/** As on the platform, a target model is loaded when the container says that it lacks it. */
async function invoke({ inference, cwd }, headers, body) {
  const post = (path, init) => call(inference + path, { method: 'POST', ...init })
  const target = headers['x-amzn-sagemaker-target-model']
  if (target === undefined) return post('/invocations', { headers, body })

  const name = Buffer.from(target).toString('hex')
  const predict = () => post(`/models/${name}/invoke`, { headers, body })
  const first = await predict()
  if (first.status !== 404) return first
  const url = join(cwd, 'models', target.replace('.tar.gz', ''), 'model')
  const load = await post('/models', { body: { model_name: name, url } })
  return [200, 409].includes(load.status) ? predict() : load
}

function modelError({ status, text }) {
  return JSON.stringify({
    Message: `Received error (${status}) from primary with message "${text}".`,
    OriginalStatusCode: status,
    OriginalMessage: text,
  })
}

/** Resolves with its URL. `endpoints` has a server for each endpoint's name. */
export async function startPlatform(t, endpoints) {
  const platform = createServer(async (request, response) => {
    const [, name] = /^\/endpoints\/(.+)\/invocations$/.exec(request.url)
    const headers = passedOn(Object.entries(request.headers))
    const answer = await invoke(endpoints[name], headers, await buffer(request))
    if (answer.status === 200)
      response.writeHead(200, passedOn([...answer.headers])).end(answer.bytes)
    else response.writeHead(424, { 'x-amzn-errortype': 'ModelError' }).end(modelError(answer))
  })
  await once(platform.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => platform.close())
  return `http://127.0.0.1:${platform.address().port}`
}

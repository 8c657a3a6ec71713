// Sets a deployment up, has a server started on it, makes its calls and collects the answers.
import { once } from 'node:events'
import { createReadStream, existsSync } from 'node:fs'
import { createServer } from 'node:http'
import { basename, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { tempFolder, writeFiles } from '../../support/files.js'
import { asProperties, freePortSettings } from '../support/torchserve.js'
import { archiveModels, archiveWorkflows } from './archives.js'
import { grpcCall } from './grpc-call.js'
import { httpCall } from './http-call.js'
import { normalise } from './normalise.js'

const limitMs = 180_000

/** Serves the files of `folder`, by the last part of the path. */
async function serveDownloads(t, folder) {
  const server = createServer((request, response) => {
    const path = join(folder, basename(request.url))
    if (existsSync(path)) createReadStream(path).pipe(response)
    else response.writeHead(404).end()
  }).listen(0, '127.0.0.1')
  t.teardown(() => server.close().closeAllConnections())
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

async function until(isSo) {
  const signal = AbortSignal.timeout(limitMs)
  while (!(await isSo())) {
    if (signal.aborted) throw new Error(`This never came to be so: ${isSo}`)
    await sleep(20)
  }
}

async function setUp(t, deployment) {
  const { models = {}, workflows = {}, remoteModels = {}, remoteWorkflows = {} } = deployment
  const settings = {
    ...(await freePortSettings()),
    model_store: 'models',
    workflow_store: 'workflows',
    disable_system_metrics: true,
    number_of_gpu: 0,
    ...deployment.settings,
  }
  const folder = tempFolder(t)
  await Promise.all([
    archiveModels(t, models, join(folder, 'models')),
    archiveWorkflows(t, workflows, join(folder, 'workflows')),
    archiveModels(t, remoteModels, join(folder, 'remote')),
    archiveWorkflows(t, remoteWorkflows, join(folder, 'remote')),
  ])
  writeFiles(folder, { 'config.properties': asProperties(settings), ...deployment.files })
  return { folder, settings }
}

/**
 * Resolves with `{ name: answer }`. `start(args, folder)` starts the server. A call marked `mayHang`
 * counts as unanswered after `hangMs`. `t` needs only `teardown`.
 */
export async function play(t, deployment, { start, services, hangMs = limitMs }) {
  const { folder, settings } = await setUp(t, deployment)
  const { flags = ['--disable-token-auth', '--enable-model-api'] } = deployment
  await start(['--ts-config', 'config.properties', '--ncs', ...flags], folder)

  const answers = {}
  /** A call whose name is null only prepares another, and is not compared. */
  async function note(name, { mayHang, view = (answer) => answer }, send) {
    if (name in answers) throw new Error(`Two calls are named "${name}".`)
    // Holds the call's place, so that the order does not depend on which answer comes first.
    if (name !== null) answers[name] = undefined
    const answer = await send(AbortSignal.timeout(mayHang ? hangMs : limitMs))
    const run = { folder, firstWorkerId: settings.initial_worker_port }
    if (name !== null) answers[name] = normalise(view(answer), run)
    return answer
  }
  const http =
    (api) =>
    (name, line, options = {}) =>
      note(name, options, (signal) =>
        httpCall(settings[`${api}_address`], line, { ...options, signal }),
      )
  const grpc =
    (service, port) =>
    (name, method, request = {}, options = {}) =>
      note(name, options, (signal) =>
        grpcCall(services[service], port, method, request, { ...options, signal }),
      )

  const management = http('management')
  const describe = async (model, options) =>
    (await management(null, `GET /models/${model}`, options)).json[0]
  const workersReady = (model, count = 1) =>
    until(async () => {
      const { workers } = await describe(model)
      return workers.length === count && workers.every(({ status }) => status === 'READY')
    })

  await deployment.calls({
    inference: http('inference'),
    management,
    metrics: http('metrics'),
    grpcInference: grpc('inference', settings.grpc_inference_port),
    grpcOpen: grpc('open', settings.grpc_inference_port),
    grpcManagement: grpc('management', settings.grpc_management_port),
    downloads: await serveDownloads(t, join(folder, 'remote')),
    folder,
    describe,
    workersReady,
    until,
  })
  return answers
}

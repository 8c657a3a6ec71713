import t from 'tap'
import { runCli, serve, useGpus } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { checkLookups, denseNetwork, largestDifference } from './support.js'

useGpus()

const network = denseNetwork(Number(process.env.ORTSERVE_GPU_WIDTH ?? 1024), 8)
const requests = Array.from({ length: 8 }, (_, seed) => network.request(seed))
/** CUDA multiplies in TF32 and CoreML in float16, which keep about three digits. */
const tolerance = 0.01
const measureMs = 1500

const report = (await runCli(['doctor'], { cwd: tempFolder(t) })).stdout
const providers =
  process.env.ORTSERVE_GPU_PROVIDERS?.match(/\w+/g) ??
  report.match(/(?<=^ok +)(cuda|tensorrt|webgpu|dml|coreml)\b/gm) ??
  []
const nvidiaCount = Number(/NVIDIA GPUs visible: (\d+)/.exec(report)?.[1] ?? 0)

/** Serves the network as "model" with `settings`, and as "reference" on the CPU. */
function serveNetwork(t, settings) {
  const files = {
    ...network.files('model', settings),
    ...network.files('reference', { deviceType: 'cpu', minWorkers: 1, batchSize: 1 }),
  }
  return serve(t, ['model', 'reference'], { files })
}

const askAll = (server, model) => Promise.all(requests.map((body) => server.predict(model, body)))

async function checkAnswers(t, server, replies) {
  const difference = largestDifference(replies, await askAll(server, 'reference'))
  t.ok(difference < tolerance, `the answers are within ${difference.toExponential(1)} of the CPU's`)
}

async function checkCleanExit(t, server) {
  t.hasStrict(await server.stop(), { code: 0 }, 'the server exits cleanly')
}

async function measure(server, callers) {
  const body = JSON.stringify(requests[0])
  const replies = []
  const start = performance.now()
  const keepCalling = async () => {
    while (performance.now() - start < measureMs) {
      const { status, batchSize } = await server.predict('model', body)
      replies.push({ status, batchSize })
    }
  }
  await Promise.all(Array.from({ length: callers }, keepCalling))
  return {
    failures: replies.filter(({ status }) => status !== 200).length,
    rate: (replies.length * 1000) / (performance.now() - start),
    meanBatch: replies.length / replies.reduce((sum, { batchSize }) => sum + 1 / batchSize, 0),
  }
}

for (const provider of providers) {
  const executionProviders = [provider]

  t.test(`${provider} answers as the CPU does`, async (t) => {
    const server = await serveNetwork(t, { executionProviders, minWorkers: 1, batchSize: 1 })
    t.hasStrict((await server.describe('model')).workers, [
      { executionProvider: provider, gpu: true },
    ])
    await checkAnswers(t, server, await askAll(server, 'model'))
    await checkCleanExit(t, server)
  })

  t.test(`${provider} gives each caller of a batch its own rows`, async (t) => {
    const batching = { batchSize: requests.length, maxBatchDelay: 60_000, joinRequests: 'always' }
    const server = await serveNetwork(t, { executionProviders, minWorkers: 1, ...batching })
    const replies = await askAll(server, 'model')
    t.strictSame([...new Set(replies.map(({ batchSize }) => batchSize))], [requests.length])
    await checkAnswers(t, server, replies)
    await checkCleanExit(t, server)
  })

  t.test(`${provider} rejects an id outside its table`, (t) => checkLookups(t, provider))

  t.test(`${provider} has two workers on each device`, async (t) => {
    const count = { cuda: nvidiaCount, tensorrt: nvidiaCount, dml: 1 }[provider]
    // The other providers pick their own device.
    const deviceIds = count && Array.from({ length: count }, (_, id) => id)
    const expected = (deviceIds || [undefined]).flatMap((id) => [id, id])
    const workerCount = { minWorkers: expected.length, batchSize: 1 }
    const server = await serveNetwork(t, { executionProviders, deviceIds, ...workerCount })
    const { workers } = await server.describe('model')
    t.strictSame(
      workers.map(({ deviceId }) => deviceId).sort((one, other) => one - other),
      expected,
    )
    t.strictSame([...new Set(workers.map((worker) => worker.executionProvider))], [provider])
    await checkAnswers(t, server, await askAll(server, 'model'))
    await checkCleanExit(t, server)
  })
}

if (providers.length === 0) {
  t.comment(report)
  t.fail('No GPU provider works here; see docs/gpu.md.', { diagnostic: false })
} else {
  t.test('throughput', async (t) => {
    const rows = [['provider', 'callers', 'requests/s', 'mean batch']]
    for (const provider of ['cpu', ...providers]) {
      const settings = { executionProviders: [provider], batchSize: 32, maxBatchDelay: 0 }
      const files = network.files('model', { ...settings, joinRequests: 'always' })
      const server = await serve(t, ['model', '--set', 'access_log=false'], { files })
      for (const callers of [1, 32]) {
        // A GPU compiles its kernels anew for each batch size.
        await measure(server, callers)
        const { failures, rate, meanBatch } = await measure(server, callers)
        t.equal(failures, 0, `${provider} answers every request of ${callers} callers`)
        rows.push([provider, callers, rate.toFixed(0), meanBatch.toFixed(1)])
      }
      await checkCleanExit(t, server)
    }
    for (const row of rows) t.comment(row.map((cell) => String(cell).padStart(12)).join(''))
  })
}

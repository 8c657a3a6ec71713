// `ENTRY PROVIDER_JSON FOLDER` runs a small model in a worker, as the server would. If that fails,
// it sends the cause to its parent. Nothing imports this file.
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { messageOf } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import type { Outcome } from '../../base/core/inference.js'
import { quietLogger } from '../../base/core/logger.js'
import type { ProviderChoice } from '../../runtime/wire/messages.js'
import { probeModel } from '../../runtime/wire/probe-model.js'
import { builtInHandlerPath } from '../../serving/models/node-backend.js'
import { ThreadWorker } from '../../serving/workers/node-worker.js'

const request = {
  id: 'probe',
  headers: { 'content-type': 'application/json' },
  body: Buffer.from('{"inputs": {"x": [[1, 2], [3, 4]]}}'),
}
const expected = '{"outputs": {"y": [[7, 10], [15, 22]]}}'

const provider: ProviderChoice = JSON.parse(process.argv[2] ?? '')
const modelDir = process.argv[3] ?? ''
const modelFile = join(modelDir, 'probe.onnx')
let worker: ThreadWorker | undefined
try {
  await writeFile(modelFile, probeModel)
  worker = new ThreadWorker({
    spec: {
      modelName: 'probe',
      modelVersion: '1.0',
      modelDir,
      modelFile,
      handlerFile: builtInHandlerPath(defaultHandler),
      isBuiltInHandler: true,
      config: {},
      providers: [provider],
      threads: 1,
      checkJoining: false,
      decodeBodies: true,
      maxResponseBytes: Number.POSITIVE_INFINITY,
    },
    logger: quietLogger,
    hiddenVariables: [],
    runLimits: () => ({ join: false, maxRows: 2, maxTokens: 2 }),
    onMetric: () => {},
  })
  await worker.load()
  await checkResult(worker)
} catch (error) {
  process.send?.(messageOf(error))
} finally {
  await worker?.stop()
}

async function checkResult(loaded: ThreadWorker): Promise<void> {
  const outcomes: Outcome[] = []
  await loaded.run([request], (_, outcome) => {
    outcomes.push(outcome)
    return true
  })
  const [outcome] = outcomes
  if (outcome?.kind !== 'done') {
    const failure = outcome?.kind === 'failed' ? outcome.failure : undefined
    throw new Error(`It loads a model, but cannot run it: ${failure?.detail ?? failure?.message}`)
  }
  const given = Buffer.from(outcome.payload.data).toString()
  if (!isDeepStrictEqual(JSON.parse(given), JSON.parse(expected)))
    throw new Error(
      `It gave a wrong result for a small matrix product: ${given}. Update its driver.`,
    )
}

// The child process that tries one provider. Nothing imports this file.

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
import type { TrialOrder } from './provider-trial.js'

const question = '{"inputs": {"x": [[1, 2], [3, 4]]}}'
const answer = '{"outputs": {"y": [[7, 10], [15, 22]]}}'

/** Runs the probe model in a worker, as the server would. Resolves with why it failed, if it did. */
async function runProbe({ provider, folder }: TrialOrder): Promise<string | undefined> {
  let worker: ThreadWorker | undefined
  try {
    worker = await startWorker(provider, folder)
    await worker.load()
    const given = await ask(worker)
    if (isDeepStrictEqual(JSON.parse(given), JSON.parse(answer))) return undefined
    return `It gave a wrong answer to a small matrix product: ${given}. Update its driver.`
  } catch (error) {
    return messageOf(error)
  } finally {
    await worker?.stop()
  }
}

async function startWorker(provider: ProviderChoice, modelDir: string): Promise<ThreadWorker> {
  const modelFile = join(modelDir, 'probe.onnx')
  await writeFile(modelFile, probeModel)
  return new ThreadWorker({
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
}

async function ask(worker: ThreadWorker): Promise<string> {
  const outcomes: Outcome[] = []
  const headers = { 'content-type': 'application/json' }
  await worker.run([{ id: 'probe', headers, body: Buffer.from(question) }], (_, outcome) => {
    outcomes.push(outcome)
    return true
  })
  const [outcome] = outcomes
  if (outcome?.kind === 'done') return Buffer.from(outcome.payload.data).toString()
  const failure = outcome?.kind === 'failed' ? outcome.failure : undefined
  throw new Error(`It loads a model, but cannot run it: ${failure?.detail ?? failure?.message}`)
}

const problem = await runProbe(JSON.parse(process.argv[2] ?? '') as TrialOrder)
process.send?.({ problem })

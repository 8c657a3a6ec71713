import { basename } from 'node:path'
import { handlerKeys, isModelKey } from '../../base/config/model-config.js'
import type { ModelSettings } from '../../base/core/model-settings.js'
import type { ModelPlan } from '../../base/core/servable.js'
import { decideBatching } from '../../serving/models/served-model.js'

export function describeRuntime({ handler, handlerKind, files }: ModelPlan): string {
  if (handlerKind === 'python') return `It needs Python, for ${handler}.`
  if (handlerKind === 'built-in') return `It runs on ONNX Runtime, with the built-in ${handler}.`
  const runtime = /\.onnx$/i.test(files.modelFile ?? '') ? 'on ONNX Runtime' : 'in Node'
  return `It runs ${runtime}, with ${handler}.`
}

export function describeScale(plan: ModelPlan): string {
  const { batchSize, maxBatchDelayMs } = decideBatching(plan.settings, plan, undefined)
  const proviso = plan.handlerKind === 'built-in' ? ', if that changes no answer' : ''
  const batches =
    batchSize === 1 ? 'none' : `up to ${batchSize} within ${maxBatchDelayMs} ms${proviso}`
  return `Workers: ${describeWorkers(plan.settings)}. Batches: ${batches}.`
}

function describeWorkers({ workers }: ModelSettings): string {
  if ('fastestUpTo' in workers) {
    const limit = Number.isFinite(workers.fastestUpTo) ? `, up to ${workers.fastestUpTo}` : ''
    return `as many as suit the budget${limit}`
  }
  const { minWorkers, maxWorkers } = workers
  if (maxWorkers === 0) return 'none until a call asks for some'
  return minWorkers === maxWorkers ? String(minWorkers) : `${minWorkers} to ${maxWorkers}`
}

/** Each other key has a note of its own. */
export function describeConfigKeys({ settings, files }: ModelPlan): string[] {
  const keys = Object.keys(settings.document).filter((key) => settings.document[key] !== null)
  const readers = {
    server: keys.filter(isModelKey),
    handler: keys.filter((it) => handlerKeys.includes(it)),
  }
  const file = basename(files.configFile ?? '')
  return Object.entries(readers)
    .filter(([, read]) => read.length > 0)
    .map(([who, read]) => `${file}: the ${who} reads ${read.join(', ')}.`)
}

// Which models a request to the Inference API can be for. It does not say its task, but shows it.

import { isRecord } from '../../base/core/collections.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import { asksForSimilarity, embedders } from './embed.js'
import type { Fit } from './route.js'
import { type Call, hubClientOf, zeroShot } from './tasks.js'

/** How the files start, read as Latin-1. */
const signatures = {
  image: /^(?:ÿØÿ|\x89PNG|GIF8|RIFF.{4}WEBP|(?:II\*|MM.\*|BM).*\0)/s,
  audio: /^(?:RIFF.{4}WAVE|fLaC|OggS|ID3.\0|ÿ[à-ý])/s,
}

/** Parameters that only one task has. */
const taskParameters: Readonly<Record<string, string>> = {
  candidate_labels: zeroShot,
  aggregation_strategy: 'token-classification',
  ignore_labels: 'token-classification',
}

const questionAnswering = 'question-answering'

export function hasTask({ tasks }: BuiltInHandler): boolean {
  return tasks.length > 0
}

export function fitOf({ exchange, body, json }: Call): Fit {
  const { inputs, parameters } = json ?? {}
  const start = typeof inputs === 'string' ? Buffer.from(inputs.slice(0, 16), 'base64') : body
  const [medium] =
    Object.entries(signatures).find(([, it]) => it.test(start.toString('latin1', 0, 12))) ?? []
  if (medium !== undefined)
    return { kind: `${medium} model`, fits: (it) => hasTask(it) && it.input === medium }
  // The model says best what is wrong with anything else.
  if (json === undefined)
    return { kind: 'model', fits: hasTask, prefers: ({ input }) => input === 'text' }
  if (asksForSimilarity(json)) return embedders
  if ('query' in json) return { kind: 'reranker', fits: (it) => it.openAiRoute === 'rerank' }
  if (isRecord(inputs) && 'question' in inputs) return modelsFor(questionAnswering)
  const [, task] =
    Object.entries(taskParameters).find(([key]) => isRecord(parameters) && key in parameters) ?? []
  if (task !== undefined) return modelsFor(task)
  // huggingface_hub sends `parameters`, even empty ones, for every task but feature extraction.
  const isEmbedding = hubClientOf(exchange) === undefined ? undefined : parameters === undefined
  return {
    kind: 'model',
    fits: hasTask,
    prefers: (it) =>
      it.input === 'text' &&
      it.textPairs !== 'required' &&
      !it.tasks.some((name) => name === zeroShot || name === questionAnswering) &&
      embedders.fits(it) === (isEmbedding ?? embedders.fits(it)),
  }
}

function modelsFor(task: string): Fit {
  return { kind: `model for ${task}`, fits: ({ tasks }) => tasks.includes(task) }
}

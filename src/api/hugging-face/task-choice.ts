// Which models a request to the Inference API can be for. It does not say its task, but shows it.

import { isRecord } from '../../base/core/collections.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import { mediaTypeOf, multipartType } from '../../base/formats/body.js'
import { asksForSimilarity, embedders } from './embed.js'
import type { Fit } from './route.js'
import { asksForZeroShot, type Call, hubClientOf } from './tasks.js'

/** How the files start, read as Latin-1. */
const signatures = {
  image: /^(?:ÿØÿ|\x89PNG|GIF8|RIFF.{4}WEBP|(?:II\*|MM.\*|BM).*\0)/s,
  audio: /^(?:RIFF.{4}WAVE|fLaC|OggS|ID3.\0|ÿ[à-ý])/s,
}

const entityParameters = ['aggregation_strategy', 'ignore_labels', 'stride']

export function hasTask({ tasks }: BuiltInHandler): boolean {
  return tasks.length > 0
}

export function fitOf(call: Call): Fit {
  const { exchange, json } = call
  const { inputs, parameters } = json ?? {}
  const medium = mediumOf(call)
  if (medium !== undefined)
    return { kind: `${medium} model`, fits: (it) => hasTask(it) && it.input === medium }
  // The model says best what is wrong with anything else.
  if (json === undefined)
    return { kind: 'model', fits: hasTask, prefers: ({ input }) => input === 'text' }
  if (asksForSimilarity(json)) return embedders
  if ('query' in json) return { kind: 'reranker', fits: (it) => it.openAiRoute === 'rerank' }
  if ('question' in (isRecord(inputs) ? inputs : json)) return modelsFor('question-answering')
  if (isRecord(parameters) && entityParameters.some((key) => key in parameters))
    return modelsFor('token-classification')
  if (asksForZeroShot(call)) {
    return {
      ...modelsFor('zero-shot-classification'),
      prefers: (_, { servable }) => servable.first.status().handlerSettings?.zeroShot === true,
    }
  }
  // huggingface_hub sends `parameters`, even empty ones, for every task but feature extraction.
  const isEmbedding = hubClientOf(exchange) === undefined ? undefined : parameters === undefined
  return {
    kind: 'model',
    fits: hasTask,
    prefers: (it) =>
      it.input === 'text' &&
      it.textPairs !== 'required' &&
      embedders.fits(it) === (isEmbedding ?? embedders.fits(it)),
  }
}

/** The client sends a file's bytes with no type, or their base64 if there are parameters. */
function mediumOf({ exchange, body, json }: Call): string | undefined {
  const [digits = ''] =
    (typeof json?.inputs === 'string' && /^[A-Za-z\d+/]{48}/.exec(json.inputs)) || []
  const type = mediaTypeOf(exchange.raw.headers['content-type'])
  const part = type === multipartType ? body.indexOf('; filename=') : -1
  const at = part < 0 ? 0 : body.indexOf('\r\n\r\n', part) + 4
  const start = (json ? Buffer.from(digits, 'base64') : body).toString('latin1', at, at + 12)
  return Object.entries(signatures).find(
    ([medium, signature]) => signature.test(start) || type.startsWith(`${medium}/`),
  )?.[0]
}

function modelsFor(task: string): Fit {
  return { kind: `model for ${task}`, fits: ({ tasks }) => tasks.includes(task) }
}

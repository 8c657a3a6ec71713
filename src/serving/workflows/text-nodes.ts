// What a run does for the nodes that have a built-in text handler.
import type { InferenceRequest } from '../../base/core/inference.js'
import { isRecord } from '../../base/core/records.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { NodeSpec } from '../../base/core/workflow-package.js'
import { asBuffer, decodeUnicode, parsePythonJson } from '../../base/formats/body.js'
import { cutFields } from '../../base/formats/client-fields.js'
import { parametersOf, readMessage } from '../../base/formats/open-inference/message.js'
import { decodeValue } from '../../runtime/wire/values.js'
import type { NodeInput } from './node-input.js'

export function readsText({ builtInHandler }: ModelVersion): boolean {
  return builtInHandler?.input === 'text'
}

const passedKeys = [...Object.keys(cutFields), 'raw_scores']

/** The client's wish for a cut or for raw scores, which holds in every node, whatever came between. */
export function textFieldsOf(request: InferenceRequest): InferenceRequest['fields'] {
  const document = documentOf(request)
  const sources = [parametersOf(document), document, request.fields]
  return Object.fromEntries(
    passedKeys.map((key) => [
      key,
      sources.find((it) => it?.[key] !== undefined && it[key] !== null)?.[key],
    ]),
  )
}

/** Only a body that may hold the wish is parsed on this thread. */
function documentOf({ body, headers, protocol }: InferenceRequest): Record<string, unknown> {
  if (!['"truncat', '"raw_scores'].some((it) => asBuffer(body).includes(it))) return {}
  if (protocol !== undefined) return readMessage(body, headers).document
  try {
    const document = parsePythonJson(decodeUnicode(body) ?? '')
    return isRecord(document) ? document : {}
  } catch {
    // The start node may take any body.
    return {}
  }
}

/**
 * The texts of a list that a built-in text handler would take whole, if they fill more than a round
 * of its batches. Mapping over them gives the same result, and lets other clients in between.
 */
export function longListFor(
  target: ModelVersion,
  { parents }: NodeSpec,
  given: NodeInput['values'],
): string[] | undefined {
  const value = parents.length === 1 ? given[0]?.[1] : undefined
  if (!target.builtInHandler?.splitsLists) return undefined
  if (value === undefined || value.length <= target.settings.maxBatchTokens) return undefined
  const list = decodeValue(value)
  const maxTexts = Number(target.status().handlerSettings?.maxTexts)
  const isLong = Array.isArray(list) && list.length > target.batchRoom && list.length <= maxTexts
  return isLong && list.every((item) => typeof item === 'string') ? list : undefined
}

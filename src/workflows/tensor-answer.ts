import type { InferenceRequest, Payload } from '../core/inference.js'
import type { MessageTensor } from '../formats/open-inference/datatypes.js'
import { readMessage } from '../formats/open-inference/message.js'
import { type Responder, wishesIn, writeResponse } from '../formats/open-inference/response.js'
import { outputsOf } from '../wire/result-outputs.js'
import { asValue, decodeValue } from '../wire/values.js'
import type { End } from './results.js'

/** A run's Open Inference response. With several end nodes, each output is named after its node. */
export function tensorAnswerFrom(
  ends: readonly End[],
  { id, headers, body }: InferenceRequest,
  workflow: Responder,
): Payload {
  const wishes = wishesIn(readMessage(body, headers).document, headers, id)
  const outputs = ends.flatMap(([node, result]): MessageTensor[] => {
    const own = result ? outputsOf(decodeValue(asValue(result)), wishes.listLength) : []
    if (ends.length === 1) return own
    return own.map((it) => ({ ...it, name: own.length === 1 ? node : `${node}.${it.name}` }))
  })
  return writeResponse(workflow, wishes, outputs)
}

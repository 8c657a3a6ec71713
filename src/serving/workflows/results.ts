// Builds results out of other results. Those that make up the response are HTTP bodies; the rest are values.

import type { InferenceRequest, Payload } from '../../base/core/inference.js'
import { jsonType, toJson, toJsonText } from '../../base/formats/body.js'
import type { MessageTensor } from '../../base/formats/open-inference/datatypes.js'
import { readMessage } from '../../base/formats/open-inference/message.js'
import {
  type Responder,
  readResponseOptions,
  writeResponse,
} from '../../base/formats/open-inference/response.js'
import { outputsOf } from '../../runtime/wire/result-outputs.js'
import {
  asValue,
  decodeValue,
  encodeList,
  encodeValue,
  valueType,
} from '../../runtime/wire/values.js'

export type End = readonly [name: string, result: Payload | undefined]

export function constant(value: unknown, isBody: boolean): Payload {
  return isBody
    ? { contentType: jsonType, data: toJson(value) }
    : { contentType: valueType, data: encodeValue(value) }
}

export function listOf(items: readonly Payload[], isBody: boolean): Payload {
  if (isBody) return { contentType: jsonType, data: `[${items.map(toJsonText).join(',')}]` }
  return { contentType: valueType, data: encodeList(items.map(asValue)) }
}

/** One end node's result as it is, or an object of several by name, without those that were skipped. */
export function responseFrom(ends: readonly End[]): Payload {
  if (ends.length === 1) {
    const only = ends[0]?.[1] ?? constant(null, true)
    // TorchServe labels whatever a Python node gives as JSON.
    return only.head === undefined ? only : { contentType: jsonType, data: only.data }
  }
  const members = ends.flatMap(([name, result]) =>
    result ? [`${JSON.stringify(name)}:${toJsonText(result)}`] : [],
  )
  return { contentType: jsonType, data: `{${members.join(',')}}` }
}

/** A run's Open Inference response. With several end nodes, each output is named after its node. */
export function tensorResponseFrom(
  ends: readonly End[],
  { id, headers, body }: InferenceRequest,
  workflow: Responder,
): Payload {
  const requested = readResponseOptions(readMessage(body, headers).document, headers, id)
  const outputs = ends.flatMap(([node, result]): MessageTensor[] => {
    const own = result ? outputsOf(decodeValue(asValue(result)), requested.listLength) : []
    if (ends.length === 1) return own
    return own.map((it) => ({ ...it, name: own.length === 1 ? node : `${node}.${it.name}` }))
  })
  return writeResponse(workflow, requested, outputs)
}

// Finds the sound in a request.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import { fileIn } from '../file-in-request.js'
import { filterKeys, formInput, inputKey, type Keyed, parametersIn, payloadOf } from '../request.js'
import { audioFormats, isAudio } from './formats.js'

const names = ['inputs', 'file', 'audio', 'data', 'body', 'b64']

export interface AudioPayload {
  /** A sound file's bytes. */
  readonly audio: Buffer
  /** Each map of fields beside it, for the handler to apply or reject. */
  readonly fields: readonly Keyed[]
}

export function audioIn(request: HandlerRequest): AudioPayload {
  // In a workflow, the client's fields are for the first node.
  const isFromClient = request.parents.length === 0
  const fields = isFromClient ? [parametersIn(request, names)] : []
  // A client may give a sound any content type.
  if (isFromClient && isAudio(request.bytes)) return { audio: request.bytes, fields }
  const file = formInput(request, names)
  let value = Buffer.isBuffer(file) && isAudio(file) ? file : payloadOf(request, names)
  while (isRecord(value)) {
    const key = inputKey(value, names)
    fields.push(filterKeys(value, (it) => it !== key))
    value = key === undefined ? undefined : value[key]
  }
  return { audio: toAudio(value, request), fields }
}

function toAudio(value: unknown, request: HandlerRequest): Buffer {
  if (Array.isArray(value))
    throw badRequest('Expected one sound file, not a list. Send each in a request of its own.')
  const file = fileIn(value, request, 'sound', isAudio)
  if (file !== undefined) return file
  throw badRequest(
    `Expected a ${audioFormats} file: as the body, as a form's "file", or in base64 under "inputs". A URL or a path is not read.`,
  )
}

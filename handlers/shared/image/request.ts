// Finds the image in a request.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInputs } from '../../../src/base/core/tensor.js'
import { ignored } from '../../../src/base/core/values.js'
import { decodeUnicode, urlEncodedType } from '../../../src/base/formats/body.js'
import { clientFields } from '../../../src/base/formats/client-fields.js'
import { only, readFields } from '../../../src/base/formats/fields.js'
import { isLfsPointer, lfsPointerProblem } from '../../../src/base/formats/text-file.js'
import { inputKey, mediaTypeIn, parametersIn, payloadOf } from '../request.js'
import { imageFormats, isImage } from './decode.js'
import type { ImageInput } from './model-input.js'

const names = ['data', 'body', 'image', 'file', 'inputs', 'b64']
const besideImage = { ...clientFields, parameters: only({}), model: ignored, model_name: ignored }

/** The tensors of a list are all held at once. */
const maxImages = 32

/** An image file's bytes, a list of them, or a nested list that is the tensor itself. */
export type ImagePayload =
  { readonly image: Buffer } | { readonly images: Buffer[] } | { readonly tensor: unknown[] }

export function imagesIn(request: HandlerRequest): ImagePayload {
  const { body } = request
  if (request.parents.length === 0)
    readFields('The request', parametersIn(request, names), besideImage)
  if (Buffer.isBuffer(body) && isImage(body)) return { image: body }
  // A client may give an image any content type.
  if (isImage(request.bytes)) return { image: request.bytes }

  const value = unwrap(payloadOf(request, names), request)
  if (!Array.isArray(value)) return { image: toImage(value, request) }
  if (value.length === 0 || Array.isArray(value[0]) || typeof value[0] === 'number')
    return { tensor: value }
  if (value.length <= maxImages)
    return { images: value.map((item) => toImage(unwrap(item, request), request)) }
  throw badRequest(`The list has ${value.length} images, and the limit is ${maxImages}. Split it.`)
}

function unwrap(value: unknown, request: HandlerRequest): unknown {
  if (!isRecord(value)) return value
  const key = inputKey(value, names)
  if (key === undefined) return undefined
  // A parent's result may hold more, for other nodes.
  if (request.parents.length === 0)
    readFields('The request', { ...value, [key]: null }, besideImage)
  return unwrap(value[key], request)
}

function toImage(value: unknown, request: HandlerRequest): Buffer {
  // A small image can pass for text.
  const raw = typeof value === 'string' ? Buffer.from(value) : value
  if (Buffer.isBuffer(raw) && isImage(raw)) return raw
  const text = Buffer.isBuffer(value) ? decodeUnicode(value) : value
  if (typeof text === 'string') {
    if (isLfsPointer(text)) throw badRequest(`The image is ${lfsPointerProblem}`)
    // Form decoding turns the plus signs of unescaped base64 into spaces.
    const digits = mediaTypeIn(request) === urlEncodedType ? text.replaceAll(' ', '+') : text
    const bytes = Buffer.from(digits.trimStart().replace(/^data:[^,]*,/, ''), 'base64')
    if (isImage(bytes)) return bytes
  }
  throw badRequest(
    `Expected a ${imageFormats} image: its bytes or their base64, as the body or under "data", or else the tensor as a nested list.`,
  )
}

/** Takes the list as it is, with or without its batch axis. The server checks the shape and values. */
export function listToTensor(list: unknown[], { name, type, layout }: ImageInput): TensorInputs {
  const axes = layout.replace('N', '')
  const dims: number[] = []
  let level = list
  dims.push(level.length)
  while (Array.isArray(level[0]) && dims.length <= axes.length) {
    const { length } = level[0]
    if (!level.every((row) => Array.isArray(row) && row.length === length)) {
      throw badRequest('The nested list has rows of different lengths.')
    }
    dims.push(length)
    level = level.flat()
  }
  if (dims.length === axes.length) dims.unshift(1)
  const isOneImage = dims.length > axes.length && dims[0] === 1 && level.length > 0
  if (!isOneImage || level.some((value) => Array.isArray(value))) {
    throw badRequest(`Expected one image as a nested list of numbers, laid out as ${axes}.`)
  }
  return { [name]: { type, data: level, dims: dims.slice(-layout.length) } }
}

// Finds the image in a request.
import type { HandlerRequest } from '../../src/core/handler.js'
import { isRecord } from '../../src/core/records.js'
import type { TensorInputs } from '../../src/core/tensor.js'
import { badRequest } from '../shared/errors.js'
import { firstNamed, isUrlEncoded, payloadOf } from '../shared/form.js'
import { isLfsPointer, lfsPointerFault } from '../shared/lfs.js'
import { unicodeText } from '../shared/unicode.js'
import { imageFormats, isImage } from './decode.js'
import type { ImageInput } from './model-input.js'

const names = ['data', 'body', 'image', 'file', 'inputs', 'b64']

/** An image file's bytes, or a nested list that is the tensor itself. */
export function imageIn(request: HandlerRequest): Buffer | unknown[] {
  const { body } = request
  if (Buffer.isBuffer(body) && isImage(body)) return body
  // A client may give an image any content type.
  if (isImage(request.bytes)) return request.bytes

  let value = payloadOf(request, names)
  const isFormField = typeof value === 'string' && isUrlEncoded(request)
  while (isRecord(value)) value = firstNamed(value, names)
  if (Array.isArray(value)) return value
  if (Buffer.isBuffer(value) && isImage(value)) return value
  const text = Buffer.isBuffer(value) ? unicodeText(value) : value
  if (typeof text === 'string') {
    if (isLfsPointer(text)) throw badRequest(`The image is ${lfsPointerFault}`)
    // Form decoding turns the plus signs of unescaped base64 into spaces.
    const digits = isFormField ? text.replaceAll(' ', '+') : text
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

// Finds the image in a request.

import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInputs } from '../../../src/base/core/tensor.js'
import { anything, ignored } from '../../../src/base/core/values.js'
import { clientFields, serviceOptions } from '../../../src/base/formats/client-fields.js'
import {
  type Fields,
  pickFields,
  readFields,
  type Schema,
} from '../../../src/base/formats/fields.js'
import { fileIn } from '../file-in-request.js'
import { inputKey, isGiven, type Keyed, parametersIn, payloadOf } from '../request.js'
import { imageFormats, isImage } from './decode.js'
import type { ImageInput } from './model-input.js'

const names = ['data', 'body', 'image', 'file', 'inputs', 'b64']
const besideImage = {
  ...clientFields,
  parameters: anything,
  options: serviceOptions,
  model: ignored,
  model_name: ignored,
}

/** The tensors of a list are all held at once. */
const maxImages = 32

/** An image file's bytes, a list of them, or a nested list that is the tensor itself. */
export type ImagePayload =
  { readonly image: Buffer } | { readonly images: Buffer[] } | { readonly tensor: unknown[] }

/** For a handler that has no parameters. */
export function imagesIn(request: HandlerRequest): ImagePayload {
  return readPlainRequest(request).given
}

const readPlainRequest = requestReader({})

/** Each parameter of `schema` may be beside the image, under `parameters`, or among the fields. */
export function requestReader<Kinds extends Schema>(schema: Kinds) {
  const withOthers = { ...besideImage, ...schema }
  return (request: HandlerRequest): { given: ImagePayload; parameters: Fields<Kinds> } => {
    const found: Record<string, unknown> = {}
    // A parent's result may hold more, for other nodes.
    const read = request.parents.length > 0 ? pickFields : readFields
    function readBeside(fields: Keyed): void {
      const beside: Keyed = read('The request', fields, withOthers)
      const nested: Keyed = read('"parameters"', beside.parameters, schema)
      for (const key of Object.keys(schema)) {
        const [value, ...others] = [found[key], beside[key], nested[key]].filter(isGiven)
        if (others.some((other) => other !== value))
          throw badRequest(`"${key}" is given twice, with different values. Send one of them.`)
        if (value !== undefined) found[key] = value
      }
    }
    const given = findImages(request, readBeside)
    return { given, parameters: found as Fields<Kinds> }
  }
}

type ReadBeside = (fields: Keyed) => void

function findImages(request: HandlerRequest, readBeside: ReadBeside): ImagePayload {
  const { body } = request
  if (request.parents.length === 0) readBeside(parametersIn(request, names))
  if (Buffer.isBuffer(body) && isImage(body)) return { image: body }
  // A client may give an image any content type.
  if (isImage(request.bytes)) return { image: request.bytes }

  const value = unwrap(payloadOf(request, names), readBeside)
  if (!Array.isArray(value)) return { image: toImage(value, request) }
  if (value.length === 0 || Array.isArray(value[0]) || typeof value[0] === 'number')
    return { tensor: value }
  if (value.length <= maxImages)
    return { images: value.map((item) => toImage(unwrap(item, readBeside), request)) }
  throw badRequest(`The list has ${value.length} images, and the limit is ${maxImages}. Split it.`)
}

function unwrap(value: unknown, readBeside: ReadBeside): unknown {
  if (!isRecord(value)) return value
  const key = inputKey(value, names)
  if (key === undefined) return undefined
  readBeside({ ...value, [key]: null })
  return unwrap(value[key], readBeside)
}

function toImage(value: unknown, request: HandlerRequest): Buffer {
  const file = fileIn(value, request, 'image', isImage)
  if (file !== undefined) return file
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

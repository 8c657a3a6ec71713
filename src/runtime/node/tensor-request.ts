// An Open Inference request as a handler sees it. See docs/open-inference.md.

import { isUtf8 } from 'node:buffer'
import { badRequest } from '../../base/core/errors.js'
import type { HandlerRequest } from '../../base/core/handler.js'
import {
  elementCount,
  type Tensor,
  type TensorMetadata,
  type Tensors,
} from '../../base/core/tensor.js'
import { toJson } from '../../base/formats/body.js'
import { quoted } from '../../base/formats/messages.js'
import {
  checkSize,
  datatypes,
  type MessageTensor,
  tensorTypes,
  toBytes,
  valuesOf,
} from '../../base/formats/open-inference/datatypes.js'
import { isBareTensor, readMessage, tensorsIn } from '../../base/formats/open-inference/message.js'
import {
  type ResponseOptions,
  readResponseOptions,
} from '../../base/formats/open-inference/response.js'
import type { WorkerRequest } from '../wire/messages.js'
import { LazyTensorResult } from '../wire/tensor-result.js'
import { ownCopy } from '../wire/values.js'
import { decodeBody } from './request.js'
import { allocate, allocateUnshared, checkPlaces, makeTensor, toElements } from './tensors.js'

export interface TensorReading {
  /** The inputs that a body with no JSON may stand for. Undefined if it is a file or a text. */
  readonly signature: readonly TensorMetadata[] | undefined
  /** Whether an element of BYTES that holds JSON is parsed. To a built-in handler it is a text. */
  readonly parsesJson: boolean
}

/** The tensors and the body are each built when first read, since a handler needs only one. */
export class TensorRequest implements HandlerRequest {
  readonly id: string
  readonly headers: HandlerRequest['headers']
  readonly parents: readonly string[] = []
  readonly fields: HandlerRequest['fields']
  readonly state = {}
  readonly #responseOptions: ResponseOptions
  readonly #inputs: readonly MessageTensor[]
  readonly #parsesJson: boolean
  #tensors: Tensors | undefined
  #body: { readonly value: unknown } | undefined

  constructor({ id, headers, body }: WorkerRequest, { signature, parsesJson }: TensorReading) {
    const message = readMessage(body, headers)
    this.id = id
    this.headers = headers
    this.#responseOptions = readResponseOptions(message.document, headers, id)
    this.fields = this.#responseOptions.parameters
    this.#inputs = isBareTensor(headers)
      ? [bareTensor(body, signature)]
      : tensorsIn(message, 'inputs')
    this.#parsesJson = parsesJson
    for (const { name, shape } of this.#inputs) checkPlaces(name, shape)
  }

  /** Static, so that a handler does not see it. */
  static responseOptionsOf(request: TensorRequest): ResponseOptions {
    return request.#responseOptions
  }

  get tensors(): Tensors {
    this.#tensors ??= Object.fromEntries(this.#inputs.map((it) => [it.name, toTensor(it)]))
    return this.#tensors
  }

  get body(): unknown {
    this.#body ??= { value: this.#readBody() }
    return this.#body.value
  }

  /** What the body would be on `/predictions`. */
  get bytes(): Buffer {
    const only = this.#onlyBytes
    const isOne = only !== undefined && elementCount(only.shape) === 1
    return isOne ? ownCopy(toBytes(valuesOf(only)[0])) : Buffer.from(toJson(this.body))
  }

  get #onlyBytes(): MessageTensor | undefined {
    const [only] = this.#inputs
    return this.#inputs.length === 1 && only?.datatype === 'BYTES' ? only : undefined
  }

  #readBody(): unknown {
    const only = this.#onlyBytes
    if (only === undefined) return { inputs: new LazyTensorResult(this.tensors).outputs }
    const elements = valuesOf(only).map((element) => this.#decode(ownCopy(toBytes(element))))
    if (elements.length === 1) return elements[0]
    const width = elementCount(only.shape.slice(1))
    if (width <= 1) return elements
    return Array.from({ length: elements.length / width }, (_, row) =>
      elements.slice(row * width, (row + 1) * width),
    )
  }

  #decode(bytes: Buffer): unknown {
    const json = this.#parsesJson ? decodeBody(bytes, '') : undefined
    return json ?? (isUtf8(bytes) ? bytes.toString() : bytes)
  }
}

function toTensor(input: MessageTensor): Tensor {
  const { name, datatype, shape: dims, data } = input
  const type = tensorTypes[datatype]
  if (data instanceof Uint8Array && type !== 'string') {
    const elements = allocateUnshared(type, elementCount(dims)) as Uint8Array
    new Uint8Array(elements.buffer).set(data)
    return makeTensor(type, elements, dims)
  }
  const values = valuesOf(input).map((value) => {
    if (!Buffer.isBuffer(value)) return value
    if (isUtf8(value)) return value.toString()
    throw badRequest(`Input ${quoted(name)} must hold text in UTF-8, as every ONNX string does.`)
  })
  return makeTensor(type, toElements(name, { type, data: values, dims }), dims)
}

/** A batch of one, whose only other variable axis is as long as the bytes make it. */
function bareTensor(data: Uint8Array, signature: TensorReading['signature']): MessageTensor {
  const [only = { name: 'input', type: 'string', shape: [1] }, ...others] = signature ?? []
  const { name, type } = only
  const axes = only.shape.map((axis, position, { length }) =>
    typeof axis === 'string' && (type === 'string' || (position === 0 && length > 1)) ? 1 : axis,
  )
  const fixed = axes.filter((axis) => typeof axis === 'number')
  if (others.length > 0 || axes.length - fixed.length > 1)
    throw badRequest('A body with no JSON fits only one input with one variable axis at most.')
  if (type === 'string') return checkSize({ name, datatype: 'BYTES', shape: fixed, data: [data] })
  const size = (allocate(type, 0) as Uint8Array).BYTES_PER_ELEMENT * elementCount(fixed)
  const shape = axes.map((axis) =>
    typeof axis === 'number' ? axis : Math.floor(data.length / size),
  )
  return checkSize({ name, datatype: datatypes[type], shape, data })
}

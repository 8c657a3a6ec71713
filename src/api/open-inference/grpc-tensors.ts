// Between gRPC's messages and those of HTTP, which are what workers read and write.

import { badRequest } from '../../base/core/errors.js'
import type { Payload } from '../../base/core/inference.js'
import { parsePythonJson } from '../../base/formats/body.js'
import { quoted } from '../../base/formats/messages.js'
import {
  checkSize,
  type Datatype,
  type MessageTensor,
  rawOf,
  toBytes,
  valuesOf,
} from '../../base/formats/open-inference/datatypes.js'
import {
  type Document,
  type EncodedMessage,
  readHead,
  readMessage,
  rejectSharedMemory,
  tensorsIn,
  writeMessage,
} from '../../base/formats/open-inference/message.js'
import { checkInput } from '../../base/formats/open-inference/request-fields.js'
import type { InferRequest, Parameters } from './grpc-messages.js'

/** FP16 has none. */
const contentFields: Readonly<Partial<Record<Datatype, string>>> = {
  BOOL: 'bool_contents',
  INT8: 'int_contents',
  INT16: 'int_contents',
  INT32: 'int_contents',
  INT64: 'int64_contents',
  UINT8: 'uint_contents',
  UINT16: 'uint_contents',
  UINT32: 'uint_contents',
  UINT64: 'uint64_contents',
  FP32: 'fp32_contents',
  FP64: 'fp64_contents',
  BYTES: 'bytes_contents',
}

export function toMessage(request: InferRequest): EncodedMessage {
  const outputs = request.outputs?.map(({ name = '', parameters }) => ({
    name,
    parameters: { ...plain(parameters), binary_data: true },
  }))
  const document = {
    id: request.id || undefined,
    parameters: { ...plain(request.parameters), binary_data_output: true },
    outputs,
  }
  return writeMessage(document, 'inputs', inputsOf(request), { isBinary: () => true })
}

/** What TorchServe makes of it for a Python handler. */
export function toTorchServeMessage(request: InferRequest): EncodedMessage {
  const given = plain(request.parameters)
  const parameters = Object.keys(given).length > 0 ? given : undefined
  const document = { id: request.id ?? '', model_name: request.model_name, parameters }
  return writeMessage(document, 'inputs', inputsOf(request), {
    isBinary: () => false,
    bytesAs: 'base64',
  })
}

function inputsOf({ inputs = [], raw_input_contents: raw = [] }: InferRequest): MessageTensor[] {
  if (raw.length > 0 && raw.length !== inputs.length)
    throw badRequest(`raw_input_contents has ${raw.length} entries, for ${inputs.length} inputs.`)
  return inputs.map(({ shape = [], parameters, contents, ...rest }, position) => {
    rejectSharedMemory({ parameters: plain(parameters) })
    const head = readHead({ ...rest, shape: shape.map(Number) })
    checkInput(head.name, { parameters: plain(parameters) })
    const field = contentFields[head.datatype]
    const [unread] =
      Object.entries(contents ?? {}).find(
        ([key, it]) => it?.length && (raw.length > 0 || key !== field),
      ) ?? []
    if (unread !== undefined) {
      const place = raw.length === 0 && field ? field : 'raw_input_contents'
      throw badRequest(
        `Tensor ${quoted(head.name)} has ${unread}, but its data must be in ${place} alone.`,
      )
    }
    const data = raw[position] ?? (field && (contents?.[field] ?? []))
    if (!data)
      throw badRequest(`Tensor ${quoted(head.name)} is FP16, so it must be in raw_input_contents.`)
    const isLong = Array.isArray(data) && head.datatype.endsWith('INT64')
    return checkSize({ ...head, data: isLong ? data.map((it) => BigInt(String(it))) : data })
  })
}

function plain(parameters: Parameters = {}): Document {
  const entries = Object.entries(parameters).map(([name, given = {}]) => {
    const [value] = Object.values(given ?? {})
    return [name, typeof value === 'object' ? parsePythonJson(String(value)) : value]
  })
  return Object.fromEntries(entries)
}

/** `typed` contents are TorchServe's form. Triton's clients read only raw ones. */
export function toResponse(payload: Payload, defaults: Document, form: 'raw' | 'typed'): object {
  const { document, outputs } = readOutputs(payload)
  const { model_name, model_version, id } = { ...defaults, ...withoutNulls(document) }
  const response = { model_name, model_version, id }
  const heads = outputs.map(({ name, datatype, shape }) => ({ name, datatype, shape }))
  if (form === 'raw' || outputs.some(({ datatype }) => !contentFields[datatype]))
    return { ...response, outputs: heads, raw_output_contents: outputs.map(rawOf) }
  return {
    ...response,
    outputs: outputs.map((it, at) => ({ ...heads[at], contents: contentsOf(it) })),
  }
}

function readOutputs({ data, head }: Payload): { document: Document; outputs: MessageTensor[] } {
  const body = toBytes(data)
  try {
    const message = readMessage(body, head?.headers ?? {})
    return { document: message.document, outputs: tensorsIn(message, 'outputs') }
  } catch {
    // A Python handler with no envelope responds as it likes.
    return {
      document: {},
      outputs: [{ name: 'output', datatype: 'BYTES', shape: [1], data: [body] }],
    }
  }
}

function withoutNulls(document: Document): Document {
  return Object.fromEntries(Object.entries(document).filter(([, value]) => value !== null))
}

function contentsOf(tensor: MessageTensor): object {
  const { datatype } = tensor
  const convert = datatype === 'BYTES' ? toBytes : datatype.endsWith('INT64') ? String : undefined
  const values = valuesOf(tensor)
  return { [contentFields[datatype] ?? '']: convert ? values.map((it) => convert(it)) : values }
}

// The response to a request: the outputs that it names, each in the form that it asks for.

import { isRecord } from '../../core/collections.js'
import { badRequest, errorFrom, type ResponseLimit, responseTooLarge } from '../../core/errors.js'
import type { Headers, Payload } from '../../core/inference.js'
import { elementCount } from '../../core/tensor.js'
import { quoted } from '../messages.js'
import { type MessageTensor, valuesOf } from './datatypes.js'
import { type Document, isBareTensor, rejectSharedMemory, writeMessage } from './message.js'
import { readOutput, readRequest } from './request-fields.js'

/** What a request says about its response. */
export interface ResponseOptions {
  readonly id: string
  /** Undefined for all of them. */
  readonly outputs: readonly RequestedOutput[] | undefined
  readonly isBinary: boolean
  /** Set if its one input is BYTES with several elements, which a handler sees as a list this long. */
  readonly listLength: number | undefined
  /** Those that are the handler's to apply or reject. */
  readonly parameters: Document
}

export interface Responder extends ResponseLimit {
  readonly name: string
  readonly version: string | undefined
}

interface RequestedOutput {
  readonly name: string
  readonly isBinary: boolean | undefined
  /** How many of the highest values are requested in place of all. */
  readonly classes: number | undefined
}

export function readResponseOptions(
  document: Document,
  headers: Headers,
  requestId: string,
): ResponseOptions {
  const { id = requestId, outputs = [], isBinary, forHandler } = readRequest(document)
  if (!Array.isArray(outputs))
    throw badRequest('"outputs" must be a list of objects, each with a name.')
  const requested = outputs.map(readRequestedOutput)
  const names = new Set<string>()
  const repeated = requested.find(({ name }) => names.size === names.add(name).size)
  if (repeated !== undefined)
    throw badRequest(`Output ${quoted(repeated.name)} is asked for twice.`)
  return {
    id,
    outputs: requested.length > 0 ? requested : undefined,
    isBinary: isBinary || isBareTensor(headers),
    listLength: listLengthOf(document.inputs),
    parameters: forHandler,
  }
}

function listLengthOf(inputs: unknown): number | undefined {
  const only: unknown = Array.isArray(inputs) && inputs.length === 1 && inputs[0]
  if (!isRecord(only) || only.datatype !== 'BYTES' || !Array.isArray(only.shape)) return undefined
  return elementCount(only.shape) === 1 ? undefined : only.shape[0]
}

function readRequestedOutput(entry: unknown): RequestedOutput {
  if (!isRecord(entry) || typeof entry.name !== 'string')
    throw badRequest('Each entry of "outputs" needs a "name".')
  rejectSharedMemory(entry)
  const { binary_data, classification } = readOutput(entry.name, entry)
  return { name: entry.name, isBinary: binary_data, classes: classification || undefined }
}

/** Throws a ServeError if an output is unknown, or the response too large. */
export function writeResponse(
  { name, version, ...limit }: Responder,
  { id, outputs: requested, isBinary: isAllBinary }: ResponseOptions,
  given: readonly MessageTensor[],
): Payload {
  const byName = new Map(requested?.map((it) => [it.name, it]))
  const outputs = requested?.map((it) => pick(it, given)) ?? given
  const isBinary = (it: MessageTensor): boolean => byName.get(it.name)?.isBinary ?? isAllBinary
  // In JSON a value takes two bytes at least. Writing them all out could exhaust the memory.
  const minBytes = outputs.reduce(
    (sum, it) => sum + (isBinary(it) ? it.data.length : 2 * elementCount(it.shape)),
    0,
  )
  if (minBytes > limit.maxBytes) throw errorFrom(responseTooLarge(`at least ${minBytes}`, limit))
  const document = { model_name: name, model_version: version, id }
  const { body, headers } = writeMessage(document, 'outputs', outputs, { isBinary })
  if (body.length > limit.maxBytes) throw errorFrom(responseTooLarge(body.length, limit))
  const contentType = headers['content-type'] ?? ''
  if (contentType === 'application/json') return { contentType, data: body }
  return { contentType, data: body, head: { status: 200, phrase: '', headers } }
}

function pick({ name, classes }: RequestedOutput, given: readonly MessageTensor[]): MessageTensor {
  const tensor = given.find((it) => it.name === name)
  if (tensor !== undefined) return classes === undefined ? tensor : classify(tensor, classes)
  const names = given.map((it) => it.name).join(', ')
  throw badRequest(`There is no output ${quoted(name)}. The outputs are ${names}.`)
}

/** Triton's classification extension: for each row, its highest values as `VALUE:INDEX`. */
function classify(tensor: MessageTensor, classes: number): MessageTensor {
  const { name, datatype, shape } = tensor
  if (datatype === 'BYTES') throw badRequest(`Output ${quoted(name)} has no scores to classify by.`)
  const rowShape = shape.length > 1 ? shape.slice(0, 1) : []
  const values = valuesOf(tensor).map(Number)
  const width = values.length / (elementCount(rowShape) || 1)
  const count = Math.min(classes, width)
  const data: string[] = []
  for (let start = 0; start < values.length; start += width) {
    const ranked = [...values.slice(start, start + width).entries()].sort((a, b) => b[1] - a[1])
    for (const [index, value] of ranked.slice(0, count)) data.push(`${value.toFixed(6)}:${index}`)
  }
  return { name, datatype: 'BYTES', shape: [...rowShape, count], data }
}

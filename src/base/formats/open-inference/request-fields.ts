// The fields of a request. Each is applied, is known not to change the response, or is rejected.

import { isRecord } from '../../core/collections.js'
import { badRequest } from '../../core/errors.js'
import { anything, flag, ignored, valueType, wholeNumber } from '../../core/values.js'
import { type Fields, only, readFields } from '../fields.js'
import { quoted } from '../messages.js'

export const parameterMap = valueType('a map', (it) => (isRecord(it) ? it : undefined))

const requestSchema = {
  id: valueType('a string', (id) =>
    /^(string|number|bigint)$/.test(typeof id) ? String(id) : undefined,
  ),
  inputs: anything,
  outputs: anything,
  parameters: parameterMap,
  // KServe's client repeats what the route says.
  model_name: ignored,
  model_version: ignored,
}

/** MLServer's clients say with it how to decode the data. These leave the data as it is. */
const contentType = only('np', 'str')

const parameterSchema = {
  binary_data_output: flag,
  content_type: contentType,
  priority: ignored,
  timeout: ignored,
  triton_enable_empty_final_response: ignored,
  sequence_id: only(0, ''),
  sequence_start: only(false),
  sequence_end: only(false),
}

const head = { name: anything, parameters: anything }
const inputSchema = { ...head, datatype: anything, shape: anything, data: anything }
const inputParameters = { binary_data_size: anything, content_type: contentType }
const outputParameters = {
  binary_data: flag,
  classification: wholeNumber(0),
  content_type: contentType,
}

/** The parameters that are not the protocol's are the handler's, to apply or reject. */
export function readRequest(document: unknown) {
  const { id, outputs, parameters = {} } = readFields('The request', document, requestSchema)
  const given = Object.entries(parameters)
  const those = (areOurs: boolean): Record<string, unknown> =>
    Object.fromEntries(given.filter(([key]) => Object.hasOwn(parameterSchema, key) === areOurs))
  const ours = given.length === 0 ? {} : readFields('"parameters"', those(true), parameterSchema)
  return { id, outputs, isBinary: ours.binary_data_output === true, forHandler: those(false) }
}

export function checkInput(name: string, entry: unknown): void {
  const source = `Input ${quoted(name)}`
  const { data, parameters } = readFields(source, entry, inputSchema)
  const { binary_data_size: size } = readFields(source, parameters, inputParameters)
  if (size !== undefined && data !== undefined && !(Array.isArray(data) && data.length === 0))
    throw badRequest(`${source} has both "data" and a binary_data_size. Give one of them.`)
}

export function readOutput(name: string, entry: unknown): Fields<typeof outputParameters> {
  const source = `Output ${quoted(name)}`
  const { parameters } = readFields(source, entry, head)
  return readFields(source, parameters, outputParameters)
}

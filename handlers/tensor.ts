import type { Handler, HandlerRequest } from '../src/core/handler.js'
import { isRecord } from '../src/core/records.js'
import type { TensorInput, TensorMetadata, Tensors } from '../src/core/tensor.js'
import { count } from '../src/formats/fields.js'
import { badRequest } from './shared/errors.js'
import { formInput } from './shared/form.js'
import { describeTensor, requireSession } from './shared/session.js'
import { readSettings } from './shared/settings.js'
import { inputsFromParents } from './tensor/from-parents.js'
import { fromNestedLists } from './tensor/nested-lists.js'
import { fromNpy, isNpy } from './tensor/npy.js'
import { jsonIn } from './tensor/read-json.js'
import { fromCsv, isCsv, isJsonLines, readJsonLines } from './tensor/records.js'

let signature: readonly TensorMetadata[] = []
let takesLongIntegers = false
let maxElements = 64_000_000

export default {
  initialize(context) {
    maxElements = readSettings(context, { maxElements: count }).maxElements ?? maxElements
    signature = requireSession(context).inputMetadata
    takesLongIntegers = signature.some(({ type }) => type === 'int64' || type === 'uint64')
  },

  preprocess(request) {
    if (request.parents.length > 0) {
      const { body } = request
      const rows = isRecord(body) ? (body.instances ?? body.predictions) : undefined
      if (Array.isArray(rows)) request.state.instances = rows.length
      return inputsFromParents(request, signature, maxElements)
    }
    if (request.tensors !== undefined) return checked(request.tensors)
    if (isCsv(request)) {
      const { inputs, rows } = fromCsv(request, signature)
      request.state.instances = rows
      return inputs
    }
    const file = npyIn(request)
    if (file !== undefined) {
      const [only] = signature
      if (only === undefined || signature.length > 1)
        throw wrongInputs('A .npy file holds one input. Send JSON instead.')
      return { [only.name]: fromNpy(file, only, maxElements) }
    }
    const json = isJsonLines(request)
      ? readJsonLines(request, signature)
      : jsonIn(request, takesLongIntegers)
    let columns: Record<string, unknown>
    if (isRecord(json) && json.inputs !== undefined && json.instances === undefined) {
      columns = byName(json.inputs)
    } else if (isRecord(json) && Array.isArray(json.instances) && json.inputs === undefined) {
      const rows = json.instances.map(byName)
      columns = Object.fromEntries(
        signature.map(({ name }) => [name, rows.map((row) => row[name])]),
      )
      request.state.instances = rows.length
    } else {
      throw wrongInputs(
        'The body must be either {"inputs": {NAME: values}} or {"instances": [rows]}.',
      )
    }
    const inputs: Record<string, TensorInput> = {}
    for (const input of signature) {
      inputs[input.name] = fromNestedLists(columns[input.name], input, maxElements)
    }
    return inputs
  },

  postprocess(tensors, request, context) {
    const result = context.tensorResult(tensors)
    const rows = request.state.instances
    return typeof rows !== 'number' ? result : { predictions: toPredictions(result.outputs, rows) }
  },
} satisfies Handler

/** The server would blame the handler for a wrong name or type. */
function checked(tensors: Tensors): Tensors {
  byName(tensors)
  const wrong = signature.find(({ name, type }) => tensors[name]?.type !== type)
  if (wrong === undefined) return tensors
  throw wrongInputs(`Input "${wrong.name}" is ${tensors[wrong.name]?.type}.`)
}

function npyIn(request: HandlerRequest): Buffer | undefined {
  const { body } = request
  if (!Buffer.isBuffer(body)) return undefined
  const file = isNpy(body) ? body : formInput(request, ['data', 'body'])
  return isNpy(file) ? file : undefined
}

/** A value for each input of the model. Where there is one input, its name may be left out. */
function byName(given: unknown): Record<string, unknown> {
  if (!isRecord(given)) {
    const [only] = signature
    if (only !== undefined && signature.length === 1) return { [only.name]: given }
    throw wrongInputs('Each input must be given by name.')
  }
  const unknown = Object.keys(given).find((key) => !signature.some(({ name }) => name === key))
  if (unknown !== undefined)
    throw wrongInputs(`There is no input ${JSON.stringify(unknown.slice(0, 80))}.`)
  const missing = signature.find(({ name }) => !Object.hasOwn(given, name))
  if (missing !== undefined) throw wrongInputs(`Input "${missing.name}" is missing.`)
  return given
}

function wrongInputs(problem: string): Error {
  return badRequest(
    `${problem} The model expects ${signature.map(describeTensor).join(', ') || 'no inputs'}.`,
  )
}

/** One prediction per instance: the row of the only output, or the rows of all by name. */
function toPredictions(lists: Record<string, unknown>, instances: number): unknown {
  const outputs = Object.entries(lists)
  if (outputs.length === 1) return outputs[0]?.[1]
  const rowOf = ([name, rows]: (typeof outputs)[number], row: number): [string, unknown] => {
    if (Array.isArray(rows) && rows.length === instances) return [name, rows[row]]
    throw badRequest(
      `Output "${name}" does not have a row per instance. Send {"inputs": ...} instead.`,
    )
  }
  return Array.from({ length: instances }, (_, row) =>
    Object.fromEntries(outputs.map((it) => rowOf(it, row))),
  )
}

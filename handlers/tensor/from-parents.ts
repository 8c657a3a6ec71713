// A workflow node's inputs, from the results of its parents.

import { isRecord } from '../../src/base/core/collections.js'
import type { HandlerRequest } from '../../src/base/core/handler.js'
import type { TensorInput, TensorMetadata } from '../../src/base/core/tensor.js'
import { describeTensor } from '../shared/loading.js'
import { asJson } from '../shared/request.js'
import { fromNestedLists } from './nested-lists.js'

/** A tensor or nested lists that a parent gave. */
interface ParentOutput {
  readonly parent: string
  readonly name: string
  readonly value: unknown
  /** It is all that its parent gave, so the parent's name may stand for it. */
  readonly isOnly: boolean
}

/**
 * In a workflow, a model takes its parents' outputs by name, or, where there is one output and one
 * input, whatever their names. A mismatch is an error of the workflow and not of the client, so no 400.
 */
export function inputsFromParents(
  { parents, body, fields }: HandlerRequest,
  signature: readonly TensorMetadata[],
  maxElements: number,
): Record<string, TensorInput> {
  // The other fields are the client's.
  const results = Object.entries(fields).filter(([name]) => parents.includes(name))
  const isAll =
    isRecord(body) && results.length > 0 && results.every(([name, it]) => body[name] === it)
  if (!isAll) results.push([parents.find((name) => !Object.hasOwn(fields, name)) ?? '', body])
  const outputs = results.flatMap(([parent, result]) => outputsOf(parent, result))
  const inputs: Record<string, TensorInput> = {}
  for (const input of signature) {
    let matches = outputs.filter(({ parent, isOnly }) => isOnly && parent === input.name)
    if (matches.length === 0) matches = outputs.filter(({ name }) => name === input.name)
    if (signature.length === 1 && outputs.length === 1) matches = outputs
    const [match] = matches
    if (match === undefined || matches.length > 1) {
      const given = outputs.map(({ parent, name }) => (name === '' ? parent : `${parent}.${name}`))
      throw new Error(
        `The model needs exactly one value for ${describeTensor(input)}, but its parents gave ${given.join(', ') || 'none'}. Put a function node between them that returns the inputs by name.`,
      )
    }
    inputs[input.name] = toInput(match, input, maxElements)
  }
  return inputs
}

function outputsOf(parent: string, result: unknown): ParentOutput[] {
  const named = Object.entries(namedValues(asJson(result)))
  return named.map(([name, value]) => ({ parent, name, value, isOnly: named.length === 1 }))
}

function namedValues(result: unknown): Record<string, unknown> {
  if (!isRecord(result) || isTensor(result) || ArrayBuffer.isView(result)) return { '': result }
  // Reading `outputs` of a model's result would turn its tensors into lists.
  if (result.isUntouched === true && isRecord(result.tensors)) return result.tensors
  const rows = result.instances ?? result.predictions
  if (Array.isArray(rows)) return columnsOf(rows)
  const wrapped = result.inputs ?? result.outputs
  return wrapped === undefined || isTensor(wrapped) ? result : namedValues(wrapped)
}

function columnsOf(rows: readonly unknown[]): Record<string, unknown> {
  const [first] = rows
  if (!isRecord(first) || ArrayBuffer.isView(first)) return { '': rows }
  const column = (name: string): unknown[] =>
    rows.map((row) => (isRecord(row) ? row[name] : undefined))
  return Object.fromEntries(Object.keys(first).map((name) => [name, column(name)]))
}

function isTensor(value: unknown): value is TensorInput {
  return (
    isRecord(value) &&
    typeof value.type === 'string' &&
    Array.isArray(value.dims) &&
    'data' in value
  )
}

function toInput(
  { parent, value }: ParentOutput,
  input: TensorMetadata,
  maxElements: number,
): TensorInput {
  if (isTensor(value)) {
    if (value.type === input.type) return value
    throw new Error(
      `${parent} gave a ${value.type} tensor, but the model expects ${describeTensor(input)}.`,
    )
  }
  // A lone vector, such as an embedding, is one row.
  const lists = toLists(value)
  const isOneRow =
    input.shape.length === 2 && Array.isArray(lists) && lists.length > 0 && !Array.isArray(lists[0])
  return fromNestedLists(isOneRow ? [lists] : lists, input, maxElements)
}

function toLists(value: unknown): unknown {
  if (ArrayBuffer.isView(value)) return Array.from(value as Float32Array)
  return Array.isArray(value) && ArrayBuffer.isView(value[0]) ? value.map(toLists) : value
}

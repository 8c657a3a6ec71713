import type { InferenceRequest } from '../../base/core/inference.js'
import type { NodeCall } from '../../base/core/run.js'
import type { NodeSpec } from '../../base/core/workflow-package.js'
import { encodeValue } from '../../runtime/wire/values.js'

export interface NodeInput
  extends Pick<InferenceRequest, 'headers' | 'fields' | 'rawHeaders' | 'body' | 'protocol'>,
    Pick<NodeCall, 'parents' | 'values'> {
  /** Each try adds its number. */
  readonly id: string
}

const noBody = new Uint8Array()

/** The start node gets the request's body, a join its parents' results by name, and another node the one result. */
export function inputFor(
  { name, parents }: NodeSpec,
  given: NodeCall['values'],
  request: InferenceRequest,
  headers: NodeInput['headers'],
  fields: NodeInput['fields'],
): NodeInput {
  const isJoin = parents.length > 1
  return {
    id: `${request.id}:${name}`,
    headers,
    fields,
    rawHeaders: request.rawHeaders,
    body: isJoin ? noBody : (given[0]?.[1] ?? request.body),
    protocol: parents.length === 0 ? request.protocol : undefined,
    parents,
    values: isJoin ? given : [],
  }
}

/** For a node that maps over `items`: each is a body in turn, beside the other parents' results. */
export function itemInputsFor(
  { parents, map }: NodeSpec,
  given: NodeCall['values'],
  whole: NodeInput,
  items: readonly unknown[],
): (position: number) => NodeInput {
  const values = given.filter(([parent]) => parent !== (map?.parent ?? parents[0]))
  return (position) => ({
    ...whole,
    id: `${whole.id}[${position}]`,
    body: encodeValue(items[position]),
    values,
  })
}

import type { InferenceRequest } from '../core/inference.js'
import type { NodeCall } from '../core/run.js'
import type { NodeSpec } from '../core/workflow-package.js'
import { encodeValue } from '../wire/values.js'

/** What every call to one node of a run carries. */
type Shared = Pick<InferenceRequest, 'headers' | 'fields'>

export interface NodeInput extends Shared, Pick<NodeCall, 'parents' | 'values'> {
  /** Each try adds its number. */
  readonly id: string
  readonly rawHeaders: InferenceRequest['rawHeaders']
  readonly body: Uint8Array
  readonly protocol?: InferenceRequest['protocol']
}

const noBody = new Uint8Array()

/** The start node gets the request's body, a join its parents' results by name, and another node the one result. */
export function inputFor(
  { name, parents }: NodeSpec,
  given: NodeCall['values'],
  request: InferenceRequest,
  shared: Shared,
): NodeInput {
  const isJoin = parents.length > 1
  return {
    id: `${request.id}:${name}`,
    ...shared,
    rawHeaders: request.rawHeaders,
    body: isJoin ? noBody : (given[0]?.[1] ?? request.body),
    protocol: parents.length === 0 ? request.protocol : undefined,
    parents,
    values: isJoin ? given : [],
  }
}

/** For a node that maps over `items`: each is a body in turn, beside the other parents' results. */
export function itemInputsFor(
  { name, parents, map }: NodeSpec,
  given: NodeCall['values'],
  { id, rawHeaders }: InferenceRequest,
  shared: Shared,
  items: readonly unknown[],
): (position: number) => NodeInput {
  const values = given.filter(([parent]) => parent !== (map?.parent ?? parents[0]))
  return (position) => ({
    id: `${id}:${name}[${position}]`,
    ...shared,
    rawHeaders,
    body: encodeValue(items[position]),
    parents,
    values,
  })
}

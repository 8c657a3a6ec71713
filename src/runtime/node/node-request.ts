import type { HandlerRequest } from '../../base/core/handler.js'
import type { ArrivedRequest } from '../wire/batch.js'
import { asBody, decodeValue } from '../wire/values.js'

/** The request of a workflow's node that has parents: their results, as they gave them. */
export class NodeRequest implements HandlerRequest {
  readonly id: string
  readonly headers: HandlerRequest['headers']
  readonly parents: readonly string[]
  readonly state = {}
  readonly body: unknown
  readonly fields: Record<string, unknown>

  constructor(
    { id, headers, fields, body }: ArrivedRequest,
    node: NonNullable<ArrivedRequest['node']>,
  ) {
    this.id = id
    this.headers = headers
    this.parents = node.parents
    const results = Object.fromEntries(
      node.values.map(([parent, value]) => [parent, decodeValue(value)]),
    )
    this.fields = fields === undefined ? results : { ...fields, ...results }
    this.body = body.length === 0 ? results : decodeValue(body)
  }

  /** What the body would be over HTTP. */
  get bytes(): Buffer {
    return asBody(this.body)
  }
}

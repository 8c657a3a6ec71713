import type { HandlerRequest } from '../core/handler.js'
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

  constructor({ id, headers, body }: ArrivedRequest, node: NonNullable<ArrivedRequest['node']>) {
    this.id = id
    this.headers = headers
    this.parents = node.parents
    this.fields = Object.fromEntries(
      node.values.map(([parent, value]) => [parent, decodeValue(value)]),
    )
    this.body = body.length === 0 ? this.fields : decodeValue(body)
  }

  /** What the body would be over HTTP. */
  get bytes(): Buffer {
    return asBody(this.body)
  }
}

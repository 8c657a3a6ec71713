import type { HandlerContext } from '../../src/core/handler.js'
import { type Fields, readFields, type Schema } from '../../src/formats/fields.js'

/** Checks the `handler:` map. A wrong value or an unknown key fails the load. */
export function readSettings<Kinds extends Schema>(
  { config }: HandlerContext,
  schema: Kinds,
): Fields<Kinds> {
  return readFields('The handler section of model-config.yaml', config.handler, schema)
}

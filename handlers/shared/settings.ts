import { closest, distance } from 'fastest-levenshtein'
import type { HandlerContext } from '../../src/core/handler.js'
import { type Fields, readFields, type Schema } from './fields.js'

const source = 'The handler section of model-config.yaml'

/** Checks the `handler:` map. A wrong value throws, and an unknown key is warned about. */
export function readSettings<Kinds extends Schema>(
  { config, logger }: HandlerContext,
  schema: Kinds,
): Fields<Kinds> {
  const settings = readFields(source, config.handler, schema)
  const known = Object.keys(schema)
  for (const key of Object.keys(config.handler ?? {})) {
    if (known.includes(key)) continue
    const nearest = closest(key, known)
    const hint =
      distance(key, nearest) <= Math.max(2, key.length / 2)
        ? `Did you mean ${nearest}?`
        : `The keys are ${known.join(', ')}.`
    logger.warn(`${source} has an unknown key, ${key}, which is ignored. ${hint}`)
  }
  return settings
}

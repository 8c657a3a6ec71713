// The request fields that the built-in text handlers share with the routes that call them.
import { isRecord } from '../core/records.js'
import { flag, ignored, oneOf } from './fields.js'
import { toJson } from './json.js'

export const cutFields = { truncate: flag, truncation_direction: oneOf('left', 'right') }

/** What clients add for their own records, or for a server's queue. */
export const callerFields = {
  id: ignored,
  metadata: ignored,
  priority: ignored,
  request_id: ignored,
  user: ignored,
}

/** The members of a JSON request and of its `parameters`, as the fields of a form. */
export function asFormFields({
  parameters,
  ...others
}: Readonly<Record<string, unknown>>): Record<string, string> {
  const all = { ...others, ...(isRecord(parameters) ? parameters : { parameters }) }
  const given = Object.entries(all).filter(([, value]) => value !== undefined && value !== null)
  return Object.fromEntries(
    given.map(([key, value]) => [key, typeof value === 'string' ? value : toJson(value)]),
  )
}

// The request fields that the built-in text handlers share with the routes that call them.
import { flag, ignored, oneOf } from './fields.js'

export const cutFields = { truncate: flag, truncation_direction: oneOf('left', 'right') }

/** What clients add for their own records, or for a server's queue. */
export const callerFields = {
  id: ignored,
  metadata: ignored,
  priority: ignored,
  request_id: ignored,
  user: ignored,
}

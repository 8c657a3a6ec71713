import { groupByName } from '../../formats/forms.js'
import type { Exchange } from '../http/exchange.js'

/** For a handler. A repeated name gives a list, as in a form. */
export function queryFields(exchange: Exchange): Record<string, unknown> {
  const names = Object.keys(exchange.query)
  return groupByName(
    names.flatMap((name) => exchange.queryValues(name).map((it) => [name, it] as const)),
  )
}

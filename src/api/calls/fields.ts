import type { Exchange } from '../http/exchange.js'

/** For a handler, the last value of a repeated name counts, as in a form. */
export function queryFields(exchange: Exchange): Record<string, string> {
  const names = Object.keys(exchange.query)
  return Object.fromEntries(names.map((name) => [name, exchange.queryValues(name).at(-1) ?? '']))
}

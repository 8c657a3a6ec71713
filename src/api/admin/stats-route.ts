import type { Stats } from '../../base/core/stats.js'
import { type Route, route } from '../http/route.js'
import { aboutStats } from './about.js'

export function statsRoute(source: { stats(): Stats }): Route {
  return route('GET', '/stats', aboutStats, (exchange) =>
    // Indented, each bucket would take a line.
    exchange.send(200, { contentType: 'application/json', data: JSON.stringify(source.stats()) }),
  )
}

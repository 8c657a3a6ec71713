import type { Stats } from '../../core/stats.js'
import type { Route } from '../http/route.js'
import { aboutStats } from './about.js'

export interface StatsSource {
  stats(): Stats
}

export function statsRoute(source: StatsSource): Route {
  return {
    methods: ['GET'],
    paths: ['/stats'],
    about: aboutStats,
    // Indented, each bucket would take a line.
    handle: (exchange) =>
      exchange.send(200, { contentType: 'application/json', data: JSON.stringify(source.stats()) }),
  }
}

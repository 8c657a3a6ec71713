import type { Cancel } from '../core/clock.js'
import { PassingError } from '../core/errors.js'
import type { Registrations } from '../service/registrations.js'
import type { TrafficService } from '../service/traffic-service.js'
import type { TrafficBook } from '../traffic/traffic-book.js'
import { trafficShelf } from '../traffic/traffic-record.js'
import { Replicator, type ReplicatorOptions } from './replicator.js'

export interface JoiningOptions extends ReplicatorOptions {
  readonly registrations: Registrations
  readonly book: TrafficBook
  readonly traffic: TrafficService
}

/** The steps by which a start becomes one replica among others. */
export interface Joining {
  /** Once what the start names and restores is warm. Resolves when this replica may be called ready. */
  catchUp(): Promise<void>
  stop(): void
}

/** Before the snapshot is restored. If the database is away, the start goes by its own files. */
export async function beginJoining(options: JoiningOptions): Promise<Joining> {
  const { cluster, registrations, registry, workflowRegistry, book, traffic, logger } = options
  const replicator = new Replicator(options)
  const stops: Cancel[] = []
  registrations.announcer = replicator
  const hasRead = await Promise.all([replicator.prepare(), book.load()]).catch((error: unknown) => {
    if (!(error instanceof PassingError)) throw error
  })
  return {
    async catchUp() {
      const { caughtUp, stop } = replicator.follow()
      stops.push(
        stop,
        cluster.follow(trafficShelf, () => book.load().then(() => traffic.resume())),
      )
      if (!hasRead && registry.defaults().length + workflowRegistry.list().length > 0) return
      if (!hasRead)
        logger.warn('With nothing to serve, this replica is not ready until the database answers.')
      await caughtUp
    },
    stop() {
      for (const stop of stops) stop()
    },
  }
}

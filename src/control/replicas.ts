import type { Logger } from '../base/core/logger.js'
import { type Battles, battleCollection } from '../serving/traffic/battles.js'
import type { Cluster } from '../storage/cluster.js'
import { servingCollection } from '../storage/serving-record.js'
import type { ControlContext } from './registrar.js'

export interface FollowingOptions extends ControlContext {
  readonly cluster: Cluster
  readonly battles: Battles
  readonly logger: Logger
}

const kinds = ['model', 'workflow'] as const

/** Takes in the other replicas' edits from now on. Resolves when this replica may be called ready. */
export async function followReplicas(options: FollowingOptions, hasRead: boolean): Promise<void> {
  const { cluster, records, reconciler, battles, logger, signal } = options
  /** A replica that died in a load leaves its version staged, and perhaps a download. */
  const dropOrphans = async (): Promise<void> => {
    for (const record of kinds.flatMap((kind) => records.all(kind))) {
      for (const { id, state, staging } of record.versions) {
        if (state !== 'staged' || staging === undefined || staging.by === cluster.replica) continue
        if (await cluster.isAlive(staging.by)) continue
        // It may have finished just before it ended.
        await records.refresh()
        if (records.get(record).versions.some((it) => it.id === id && it.state === 'staged'))
          await reconciler.unload(record, id)
      }
    }
  }
  const read = new Promise<void>((resolve) => {
    const stops = [
      cluster.follow(servingCollection, () => records.refresh().then(resolve)),
      cluster.follow(battleCollection, () => battles.load()),
      cluster.onBeat(() => void dropOrphans().catch(() => {})),
    ]
    for (const stop of stops) signal.addEventListener('abort', stop)
  })
  const loads = (): Promise<unknown>[] =>
    kinds.flatMap((kind) => reconciler.all(kind)).map(async ({ firstAttempt }) => firstAttempt)
  if (hasRead) await records.refresh().catch(() => {})
  else if (loads().length === 0) {
    logger.warn('With nothing to serve, this replica is not ready until the database responds.')
    await read
  }
  await Promise.all(loads())
}

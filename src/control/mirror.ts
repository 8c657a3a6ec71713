import { existsSync } from 'node:fs'
import { basename, join, resolve } from 'node:path'
import type { ServerConfig } from '../base/config/server-config.js'
import { isHeritable, type SavedModel } from '../base/config/torchserve-snapshot.js'
import type { Logger } from '../base/core/logger.js'
import type { ModelStatus } from '../base/core/servable.js'
import { liveVersions } from '../storage/serving-record.js'
import { TorchServeSnapshots } from '../storage/snapshot/torchserve-snapshots.js'
import type { ReconcilerContext } from './reconciler.js'

export interface MirrorOptions extends ReconcilerContext {
  readonly config: ServerConfig
  readonly logger: Logger
}

/**
 * Writes the models out in TorchServe's format, now and after each change, if its log folder is in
 * use. Resolves with the function that writes the last file.
 */
export async function mirrorModels(options: MirrorOptions): Promise<() => Promise<void>> {
  const { config, records, logger } = options
  const { snapshotFolder: folder, model_store: store } = config
  if (folder === undefined || store === undefined) return async () => {}
  const files = new TorchServeSnapshots({
    folder,
    settings: config.entries.filter(({ key, origin }) => origin !== 'default' && isHeritable(key)),
    inUse: config.file,
    listModels: () => listModels(options, store),
    logger,
  })
  const write = (): Promise<void> => files.write('snapshot')
  records.listeners.add(write)
  await files.write('startup')
  return () => {
    records.listeners.delete(write)
    return files.write('shutdown')
  }
}

function listModels({ registry, records }: MirrorOptions, store: string): SavedModel[] {
  const statuses = registry
    .defaults()
    .flatMap(({ name }) => registry.versionsOf(name).map((servable) => servable.status()))
    // TorchServe gives up at the first archive that it cannot open.
    .sort((one, other) => Number(other.isPython) - Number(one.isPython))
  return statuses.flatMap((status) => {
    const { name, version, minWorkers, maxWorkers, batchSize, settings } = status
    const marName = nameInStore(status, store)
    const live = liveVersions(records.get({ kind: 'model', name }))
    const record = live.find((it) => it.version === version)
    if (marName === undefined || record === undefined) return []
    return {
      name,
      version,
      marName,
      isDefault: registry.get(name, undefined).version === version,
      wasNamed: record.origin === 'config' || record.origin === 'earlier-config',
      values: {
        minWorkers,
        maxWorkers,
        batchSize,
        maxBatchDelay: toJavaInt(status.maxBatchDelayMs),
        responseTimeout: toJavaInt(settings.responseTimeoutSec),
        startupTimeout: toJavaInt(settings.startupTimeoutSec),
      },
    }
  })
}

/** TorchServe does not start from a snapshot that names anything outside its store. */
function nameInStore(
  { url, storedAs, loadedAtStartup }: ModelStatus,
  store: string,
): string | undefined {
  if (storedAs !== undefined) return storedAs
  const name = basename(url)
  const path = resolve(url.replace(/^file:\/\//, ''))
  // The API, like TorchServe's, goes by the last segment of a path.
  const isByName = name === url || (!loadedAtStartup && !url.includes('://'))
  const meansStore = isByName || path === resolve(store, name)
  return meansStore && existsSync(join(store, name)) ? name : undefined
}

function toJavaInt(value: number): number {
  return Math.min(Math.ceil(value), 2 ** 31 - 1)
}
